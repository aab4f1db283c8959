_base_ = ["cifar100_10-split.py"]

scenario = dict(split="5-5")
