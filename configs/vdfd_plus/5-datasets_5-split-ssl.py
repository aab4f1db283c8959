_base_ = ["5-datasets_5-split.py"]

model = dict(rotations=True)
