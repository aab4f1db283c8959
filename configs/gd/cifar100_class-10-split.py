_base_ = ["../finetune/cifar100_class-10-split.py", "../_base_/methods/gd.py"]
