_base_ = ["cityscapes.py"]

schedule = dict(first=dict(epochs=60, lr=0.01), later=dict(epochs=60, lr=0.001))
