_base_ = [
    "../_base_/datasets/camvid.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/camvid.py",
    "../_base_/methods/lwf.py",
]

# CamVid's later learning rate is 20 times the authors', so the weight is a twentieth of theirs.
continual_losses = dict(lwf=dict(weight=5.0))
