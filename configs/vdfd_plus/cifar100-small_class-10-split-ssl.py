_base_ = ["cifar100-small_class-10-split.py"]

model = dict(rotations=True)
