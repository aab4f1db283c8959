_base_ = ["../finetune/cifar100_20-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(vdfd=dict(weight=5, gcn="narrow", gcn_lr=7e-4, gcn_max_grad_norm=None))
