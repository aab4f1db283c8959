_base_ = ["cityscapes.py"]

schedule = dict(first=dict(epochs=40, lr=0.05), later=dict(epochs=12, lr=0.02))
