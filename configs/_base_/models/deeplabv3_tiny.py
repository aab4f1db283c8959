_base_ = ["deeplabv3_r101.py"]

# Group norm has no running statistics, which no penalty on the weights could hold in place.
model = dict(
    pretrained=None,
    backbone=dict(
        depth=18,
        stem_channels=16,
        base_channels=16,
        strides=(1, 2, 1, 1),
        norm_cfg=dict(type="GN", num_groups=4),
    ),
    decode_head=dict(
        in_channels=128, channels=32, dilations=(1, 2, 4), norm_cfg=dict(type="GN", num_groups=4)
    ),
)
