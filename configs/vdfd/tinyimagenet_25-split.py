_base_ = ["../finetune/tinyimagenet_25-split.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(
    vdfd=dict(weight=200, gcn="narrow", gcn_lr=5e-4, gcn_weight_decay=5e-5, gcn_max_grad_norm=None)
)
