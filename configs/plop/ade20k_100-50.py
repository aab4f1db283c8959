_base_ = [
    "../_base_/datasets/ade20k.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/ade20k.py",
    "../_base_/methods/plop.py",
]

continual_losses = dict(plop=dict(feature_weight=1e-3, logit_weight=1e-5))
