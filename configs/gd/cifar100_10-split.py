_base_ = ["../finetune/cifar100_10-split.py", "../_base_/methods/gd.py"]
