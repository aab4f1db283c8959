_base_ = [
    "../_base_/datasets/ade20k.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/ade20k.py",
    "../_base_/methods/vdfd_plus_classes.py",
]

schedule = dict(
    later=dict(
        freeze_norm=True, max_grad_norm=3, classifier_lr_mult=10, freeze_backbone_for_classes=True
    )
)
