_base_ = ["../finetune/subimagenet_10-split-swin.py", "../_base_/methods/ewc.py"]
