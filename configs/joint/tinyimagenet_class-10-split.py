_base_ = ["../finetune/tinyimagenet_class-10-split.py"]

scenario = dict(joint=True)
