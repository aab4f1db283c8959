_base_ = [
    "../_base_/datasets/camvid.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/camvid.py",
    "../_base_/methods/ilt.py",
]

# CamVid's later learning rate is 20 times the authors', so the weights are a twentieth of theirs.
continual_losses = dict(ilt=dict(weight=5.0, feature_weight=5.0))
