_base_ = ["../finetune/tinyimagenet_25-split.py", "../_base_/methods/ewc.py"]
