_base_ = ["../finetune/ade20k_100-50.py"]

scenario = dict(joint=True)
