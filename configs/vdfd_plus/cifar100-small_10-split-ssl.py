_base_ = ["cifar100-small_10-split.py"]

model = dict(rotations=True)
