_base_ = ["../finetune/subimagenet_10-split.py"]

scenario = dict(joint=True)
