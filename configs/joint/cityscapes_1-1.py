_base_ = ["../finetune/cityscapes_1-1.py"]

scenario = dict(joint=True)
