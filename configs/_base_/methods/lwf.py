continual_losses = dict(lwf=dict(type="LwFLoss", weight=100.0))
