_base_ = ["../finetune/voc_10-1.py"]

scenario = dict(joint=True)
