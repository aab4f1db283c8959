_base_ = ["cifar100_10-split.py"]

model = dict(rotations=True)
