_base_ = ["../finetune/cifar100-small_10-split.py", "../_base_/methods/icarl.py"]

# The same share of the training images as 2,000 of the whole set.
custom_hooks = [dict(type="CoresetHook", size=400, sampler="herding")]
