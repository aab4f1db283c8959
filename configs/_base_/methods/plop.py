# The authors' weights for VOC. The configs of other datasets set their own.
continual_losses = dict(plop=dict(type="PLOPLoss", feature_weight=1e-2, logit_weight=5e-4))
custom_hooks = [dict(type="EntropyThresholdHook")]
