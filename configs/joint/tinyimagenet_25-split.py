_base_ = ["../finetune/tinyimagenet_25-split.py"]

scenario = dict(joint=True)
