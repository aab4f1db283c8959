_base_ = [
    "../_base_/datasets/camvid.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/camvid.py",
    "../_base_/methods/ewc.py",
]

# SGD is stable on this penalty while weight × rate stays below 0.68. CamVid's later rate is 20
# times the authors', so the weight is a twentieth of theirs.
continual_losses = dict(ewc=dict(weight=5.0))
