_base_ = ["tinyimagenet_25-split.py"]

scenario = dict(mode="class-incremental", split="20-20")
schedule = dict(
    first=dict(epochs=100, lr=1e-4, classifier_lr_mult=30),
    later=dict(epochs=100, lr=1e-4, classifier_lr_mult=30),
)
optim_wrapper = dict(optimizer=dict(weight_decay=7e-4))
param_scheduler = dict(milestone_shares=[50 / 100])
