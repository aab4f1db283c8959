_base_ = ["cityscapes.py"]

schedule = dict(first=dict(epochs=30, lr=0.01), later=dict(epochs=30, lr=0.001))
