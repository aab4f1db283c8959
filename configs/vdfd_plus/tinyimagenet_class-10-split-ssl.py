_base_ = ["tinyimagenet_class-10-split.py"]

model = dict(rotations=True)
schedule = dict(first=dict(classifier_lr_mult=20), later=dict(classifier_lr_mult=20))
