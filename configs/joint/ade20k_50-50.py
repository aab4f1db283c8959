_base_ = ["../finetune/ade20k_50-50.py"]

scenario = dict(joint=True)
