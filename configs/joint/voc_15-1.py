_base_ = ["../finetune/voc_15-1.py"]

scenario = dict(joint=True)
