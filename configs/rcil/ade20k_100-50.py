_base_ = [
    "../_base_/datasets/ade20k.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/ade20k.py",
    "../_base_/methods/rcil.py",
]

continual_losses = dict(
    rcil=dict(
        spatial_weight=5e-6,
        spatial_logit_weight=5e-7,
        channel_weight=5e-6,
        channel_decoder_weight=5e-7,
    )
)
