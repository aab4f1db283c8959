_base_ = ["../finetune/cifar100-small_class-10-split.py"]

scenario = dict(joint=True)
