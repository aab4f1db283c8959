_base_ = ["../finetune/cifar100-small_10-split.py"]

scenario = dict(joint=True)
