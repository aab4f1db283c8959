_base_ = ["subimagenet_10-split.py"]

model = dict(rotations=True)
