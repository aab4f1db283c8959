_base_ = ["../finetune/subimagenet_10-split-swin.py"]

scenario = dict(joint=True)
