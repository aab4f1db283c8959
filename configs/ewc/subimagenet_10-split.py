_base_ = ["../finetune/subimagenet_10-split.py", "../_base_/methods/ewc.py"]
