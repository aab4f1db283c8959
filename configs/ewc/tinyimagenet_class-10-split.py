_base_ = ["../finetune/tinyimagenet_class-10-split.py", "../_base_/methods/ewc.py"]
