_base_ = ["preact_r18.py"]

model = dict(backbone=dict(_delete_=True, type="SwinTransformer", out_indices=(3,)), channels=768)
