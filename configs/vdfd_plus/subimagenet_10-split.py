_base_ = ["../vdfd/subimagenet_10-split.py"]

method_name = "vdfd_plus"
# All four stages would make a covariance of 29 MB.
continual_losses = dict(gaussians=dict(type="GaussianDiscriminant", layers=["layer3"]))
custom_hooks = [dict(type="ClassMomentsHook"), *_base_.custom_hooks]
