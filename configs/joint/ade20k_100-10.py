_base_ = ["../finetune/ade20k_100-10.py"]

scenario = dict(joint=True)
