_base_ = ["../finetune/ade20k_100-5.py"]

scenario = dict(joint=True)
