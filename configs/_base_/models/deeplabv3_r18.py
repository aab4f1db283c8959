_base_ = ["deeplabv3_r101.py"]

model = dict(
    pretrained="timm/resnet18.tv_in1k",
    backbone=dict(depth=18),
    # The dilations shrink with the crop.
    decode_head=dict(in_channels=512, channels=128, dilations=(1, 2, 4, 6)),
)
