# Where every task adds classes the backbone stays frozen, and VDFD's penalty gains nothing.
method_name = "vdfd_plus"
continual_losses = dict(
    gaussians=dict(type="RefittedClassifier", ridge=0.3, balance=0.5, hold=0.02)
)
custom_hooks = [dict(type="ClassMomentsHook")]
