# The demo's sizes, with the batch norm and SGD of the paper's recipe.
_base_ = [
    "../../configs/_base_/datasets/demo.py",
    "../../configs/_base_/models/deeplabv3_tiny.py",
    "../../configs/_base_/schedules/cityscapes.py",
]

model = dict(
    backbone=dict(norm_cfg=dict(_delete_=True, type="BN")),
    decode_head=dict(norm_cfg=dict(_delete_=True, type="BN")),
)
schedule = dict(first=dict(epochs=30, lr=0.05), later=dict(epochs=20, lr=0.01))
