# The authors' weights for VOC. The configs of other datasets set their own.
continual_losses = dict(
    rcil=dict(
        type="RCILLoss",
        weight=100.0,
        spatial_weight=1e-2,
        spatial_logit_weight=5e-4,
        channel_weight=1e-2,
        channel_decoder_weight=5e-4,
    )
)
