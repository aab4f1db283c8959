_base_ = ["../finetune/cifar100_20-split.py"]

scenario = dict(joint=True)
