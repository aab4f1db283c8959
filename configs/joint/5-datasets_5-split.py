_base_ = ["../finetune/5-datasets_5-split.py"]

scenario = dict(joint=True)
