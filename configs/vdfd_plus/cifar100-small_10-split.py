_base_ = ["../vdfd/cifar100-small_10-split.py"]

method_name = "vdfd_plus"
continual_losses = dict(
    gaussians=dict(type="GaussianDiscriminant", layers=["layer1", "layer2", "layer3"])
)
custom_hooks = [dict(type="ClassMomentsHook"), *_base_.custom_hooks]
