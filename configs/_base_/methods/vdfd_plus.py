method_name = "vdfd_plus"
continual_losses = dict(
    vdfd=dict(type="VDFDLoss", weight=10.0, unbiased=False, hold_classifier=False),
    gaussians=dict(type="RefittedClassifier", ridge=0.3, balance=0.5, hold=0.02),
)
custom_hooks = [
    dict(type="ClassMomentsHook"),
    dict(type="GradientCompressionHook", rank=1, noise=0),
]
