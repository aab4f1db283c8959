_base_ = ["subimagenet_10-split-swin.py"]

model = dict(rotations=True)
