_base_ = ["cityscapes.py"]

schedule = dict(
    first=dict(epochs=40, lr=0.02),
    later=dict(
        epochs=20,
        lr=0.002,
        freeze_norm=True,
        max_grad_norm=3,
        classifier_lr_mult=10,
        freeze_backbone_for_classes=True,
    ),
)
