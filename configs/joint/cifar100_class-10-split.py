_base_ = ["../finetune/cifar100_class-10-split.py"]

scenario = dict(joint=True)
