# Four of VOC's classes in three tasks, on the demo's network. `class_config` adds a method.
_base_ = [
    "../../configs/_base_/datasets/voc-small.py",
    "../../configs/_base_/models/deeplabv3_tiny.py",
    "../../configs/_base_/schedules/cityscapes.py",
]

scenario = dict(split="2-1", order=[7, 2, 15, 3])
model = dict(
    backbone=dict(norm_cfg=dict(_delete_=True, type="BN")),
    decode_head=dict(norm_cfg=dict(_delete_=True, type="BN")),
)
schedule = dict(first=dict(epochs=30, lr=0.05), later=dict(epochs=20, lr=0.01))
