_base_ = ["../finetune/voc_5-3.py"]

scenario = dict(joint=True)
