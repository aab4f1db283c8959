_base_ = ["tinyimagenet_25-split.py"]

custom_hooks = [dict(type="GradientCompressionHook", rank=1, noise=0.1)]
