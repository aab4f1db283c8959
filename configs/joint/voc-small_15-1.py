_base_ = ["../finetune/voc-small_15-1.py"]

scenario = dict(joint=True)
