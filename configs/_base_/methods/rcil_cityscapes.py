_base_ = ["rcil.py"]

# The authors' weights for Cityscapes.
continual_losses = dict(
    rcil=dict(
        spatial_weight=5e-4,
        spatial_logit_weight=1e-4,
        channel_weight=1e-4,
        channel_decoder_weight=0,
    )
)
