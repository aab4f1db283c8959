_base_ = ["../finetune/cifar100_class-10-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(
    vdfd=dict(weight=50, gcn_lr=1e-4, gcn_weight_decay=5e-4, gcn_max_grad_norm=None)
)
