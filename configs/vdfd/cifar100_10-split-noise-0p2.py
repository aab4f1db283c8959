_base_ = ["cifar100_10-split.py"]

custom_hooks = [dict(type="GradientCompressionHook", rank=1, noise=0.2)]
