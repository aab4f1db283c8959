_base_ = ["cityscapes_1-1.py"]

scenario = dict(split="11-5")
# The authors give no weights for this split. These are their weights for 11-1.
continual_losses = dict(plop=dict(logit_weight=1e-4))
