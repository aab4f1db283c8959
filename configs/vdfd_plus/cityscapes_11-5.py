_base_ = ["cityscapes_1-1.py"]

scenario = dict(split="11-5")
