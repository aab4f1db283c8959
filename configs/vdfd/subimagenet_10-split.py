_base_ = ["../finetune/subimagenet_10-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(vdfd=dict(weight=150, gcn="narrow", gcn_lr=1e-4, gcn_max_grad_norm=None))
