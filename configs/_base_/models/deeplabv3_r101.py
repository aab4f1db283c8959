model = dict(
    type="ContinualSegmentor",
    pretrained="timm/resnet101.tv_in1k",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    backbone=dict(
        type="ResNet",
        depth=101,
        strides=(1, 2, 2, 1),
        dilations=(1, 1, 1, 2),
        norm_cfg=dict(type="BN"),
    ),
    decode_head=dict(
        type="ASPPHead",
        in_channels=2048,
        in_index=3,
        channels=256,
        dilations=(1, 6, 12, 18),
        dropout_ratio=0,
        norm_cfg=dict(type="BN"),
        # As in the published code, void pixels stay in the mean's denominator.
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=False),
    ),
    # For methods that distil features: each stage's output, and its sum before the last ReLU.
    taps=dict(
        stage1=dict(module="backbone.layer1"),
        stage2=dict(module="backbone.layer2"),
        stage3=dict(module="backbone.layer3"),
        stage4=dict(module="backbone.layer4"),
        stage1_sum=dict(module="backbone.layer1.-1.relu", before=True),
        stage2_sum=dict(module="backbone.layer2.-1.relu", before=True),
        stage3_sum=dict(module="backbone.layer3.-1.relu", before=True),
        stage4_sum=dict(module="backbone.layer4.-1.relu", before=True),
    ),
    test_cfg=dict(mode="whole"),
)
