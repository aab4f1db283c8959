_base_ = ["cifar100_20-split.py"]

model = dict(rotations=True)
