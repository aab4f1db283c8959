_base_ = ["cityscapes_1-1.py"]

scenario = dict(split="11-1")
continual_losses = dict(plop=dict(logit_weight=1e-4))
