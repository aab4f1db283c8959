_base_ = [
    "../_base_/datasets/cityscapes.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/cityscapes.py",
    "../_base_/methods/rcil.py",
]

continual_losses = dict(
    rcil=dict(
        spatial_weight=5e-4,
        spatial_logit_weight=1e-4,
        channel_weight=1e-4,
        channel_decoder_weight=0,
    )
)
