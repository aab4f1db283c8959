_base_ = ["../finetune/5-datasets_5-split.py", "../_base_/methods/ewc.py"]
