_base_ = [
    "../_base_/datasets/demo.py",
    "../_base_/models/deeplabv3_tiny.py",
    "../_base_/schedules/demo.py",
    "../_base_/methods/plop.py",
]

# The authors' weights for Cityscapes 1-1.
continual_losses = dict(plop=dict(feature_weight=1e-4, logit_weight=1e-3))
