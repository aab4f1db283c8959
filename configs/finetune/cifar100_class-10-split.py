_base_ = ["cifar100_10-split.py"]

scenario = dict(mode="class-incremental")
train_dataloader = dict(batch_size=16)
schedule = dict(
    first=dict(epochs=100, classifier_lr_mult=10), later=dict(epochs=100, classifier_lr_mult=10)
)
optim_wrapper = dict(optimizer=dict(weight_decay=7e-4))
param_scheduler = dict(milestone_shares=[50 / 100])
