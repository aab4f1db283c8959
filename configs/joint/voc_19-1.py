_base_ = ["../finetune/voc_19-1.py"]

scenario = dict(joint=True)
