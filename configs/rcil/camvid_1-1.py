_base_ = [
    "../_base_/datasets/camvid.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/camvid.py",
    "../_base_/methods/rcil.py",
]

# The authors' weights for Cityscapes.
continual_losses = dict(
    rcil=dict(
        spatial_weight=5e-4,
        spatial_logit_weight=1e-4,
        channel_weight=1e-4,
        channel_decoder_weight=0,
    )
)
