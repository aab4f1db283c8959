_base_ = [
    "../_base_/datasets/cityscapes.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/cityscapes.py",
    "../_base_/methods/plop.py",
]

continual_losses = dict(plop=dict(feature_weight=1e-4, logit_weight=1e-3))
