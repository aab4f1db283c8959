_base_ = ["../finetune/cifar100-small_10-split.py", "../_base_/methods/ewc.py"]
