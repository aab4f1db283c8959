_base_ = ["../finetune/cityscapes_11-5.py"]

scenario = dict(joint=True)
