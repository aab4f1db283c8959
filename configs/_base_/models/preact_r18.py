model = dict(
    type="ContinualClassifier",
    pretrained=None,
    data_preprocessor=dict(
        type="BatchNormaliser", mean=[123.7, 116.3, 103.5], std=[58.4, 57.1, 57.4]
    ),
    backbone=dict(type="PreActResNet", depth=18),
    channels=512,
    rotations=False,
)
