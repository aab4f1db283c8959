_base_ = ["../finetune/subimagenet_10-split-swin.py", "../_base_/methods/vdfd.py"]

continual_losses = dict(
    vdfd=dict(
        weight=2000,
        gcn="narrow",
        linear="per_row",
        gcn_lr=1e-4,
        gcn_weight_decay=1e-5,
        gcn_max_grad_norm=None,
    )
)
