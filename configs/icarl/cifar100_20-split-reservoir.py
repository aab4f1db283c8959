_base_ = ["cifar100_20-split.py"]

custom_hooks = [dict(type="CoresetHook", size=2000, sampler="reservoir")]
