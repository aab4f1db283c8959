# The lower bound: nothing holds on to the earlier tasks.
continual_losses = dict()
