_base_ = ["../finetune/voc_15-5.py"]

scenario = dict(joint=True)
