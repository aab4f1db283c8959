_base_ = ["cifar100_class-10-split.py"]

model = dict(rotations=True)
schedule = dict(first=dict(classifier_lr_mult=50), later=dict(classifier_lr_mult=50))
