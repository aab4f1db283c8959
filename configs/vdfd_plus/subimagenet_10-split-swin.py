_base_ = ["../vdfd/subimagenet_10-split-swin.py"]

method_name = "vdfd_plus"
continual_losses = dict(gaussians=dict(type="GaussianDiscriminant"))
custom_hooks = [dict(type="ClassMomentsHook"), *_base_.custom_hooks]
