_base_ = [
    "../_base_/datasets/voc-small.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/voc-small.py",
    "../_base_/methods/mib.py",
]

# The weight that MiB's first author gives for VOC 15-1. It is 10 in the other scenarios.
continual_losses = dict(mib=dict(weight=100.0))
