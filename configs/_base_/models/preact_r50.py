_base_ = ["preact_r18.py"]

model = dict(backbone=dict(depth=50, large_stem=True), channels=2048)
