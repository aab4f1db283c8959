_base_ = [
    "../_base_/datasets/demo.py",
    "../_base_/models/deeplabv3_tiny.py",
    "../_base_/schedules/demo.py",
    "../_base_/methods/rcil_cityscapes.py",
]

# RCIL folds norms into convolutions, which the demo's group norm does not allow.
model = dict(
    backbone=dict(norm_cfg=dict(_delete_=True, type="BN")),
    decode_head=dict(norm_cfg=dict(_delete_=True, type="BN")),
)
