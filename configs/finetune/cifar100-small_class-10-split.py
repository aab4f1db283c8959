_base_ = ["cifar100-small_10-split.py"]

scenario = dict(mode="class-incremental")
