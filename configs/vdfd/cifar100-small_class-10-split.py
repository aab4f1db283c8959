_base_ = ["../finetune/cifar100-small_class-10-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(vdfd=dict(weight=10, gcn_lr=5e-4, gcn_max_grad_norm=None))
