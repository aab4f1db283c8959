_base_ = [
    "../_base_/datasets/voc-small.py",
    "../_base_/models/deeplabv3_r18.py",
    "../_base_/schedules/voc-small.py",
    "../_base_/methods/ewc.py",
]
