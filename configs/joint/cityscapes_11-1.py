_base_ = ["../finetune/cityscapes_11-1.py"]

scenario = dict(joint=True)
