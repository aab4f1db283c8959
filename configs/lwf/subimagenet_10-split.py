_base_ = ["../finetune/subimagenet_10-split.py", "../_base_/methods/lwf.py"]

continual_losses = dict(lwf=dict(weight=1.0, temperature=2.0, over_classes="sum"))
