_base_ = ["../finetune/cifar100_20-split.py", "../_base_/methods/ewc.py"]
