_base_ = ["../finetune/cifar100_10-split.py"]

scenario = dict(joint=True)
