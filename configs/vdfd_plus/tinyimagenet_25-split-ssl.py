_base_ = ["tinyimagenet_25-split.py"]

model = dict(rotations=True)
