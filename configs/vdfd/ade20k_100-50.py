_base_ = [
    "../_base_/datasets/ade20k.py",
    "../_base_/models/deeplabv3_r101.py",
    "../_base_/schedules/ade20k.py",
    "../_base_/methods/vdfd.py",
]

# With 151 classes, the usual 16 would make the gradient pass a large part of a later task.
custom_hooks = [dict(type="GradientCompressionHook", rank=1, noise=0, samples=8)]
