_base_ = ["../finetune/cifar100_10-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(vdfd=dict(weight=5, gcn="narrow", gcn_lr=5e-4, gcn_max_grad_norm=None))
