_base_ = ["../finetune/5-datasets_5-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(vdfd=dict(weight=80, gcn="narrow", gcn_lr=5e-4, gcn_max_grad_norm=None))
