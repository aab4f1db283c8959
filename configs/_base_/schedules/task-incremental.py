# Appendix C.1 of the VDFD paper, for CIFAR-100. The head learns at 0.005.
schedule = dict(
    first=dict(epochs=80, lr=1e-4, classifier_lr_mult=50),
    later=dict(epochs=80, lr=1e-4, classifier_lr_mult=50),
)
optim_wrapper = dict(
    optimizer=dict(type="Adam", weight_decay=5e-4, fused=True),
    # Without decay, Adam leaves the heads of other tasks exactly as they are.
    paramwise_cfg=dict(custom_keys=dict(head=dict(decay_mult=0))),
)
param_scheduler = dict(type="MultiStepLR", milestone_shares=[30 / 80, 60 / 80], gamma=0.5)
