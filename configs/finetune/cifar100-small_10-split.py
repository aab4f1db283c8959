_base_ = ["cifar100_10-split.py"]

# The first 100 training and 30 test images of each class, on a quarter of the width.
train_dataloader = dict(dataset=dict(per_class=(0, 100)))
val_dataloader = dict(dataset=dict(per_class=(0, 30)))
model = dict(backbone=dict(base_channels=16), channels=128)
schedule = dict(
    first=dict(epochs=10, lr=1e-3, classifier_lr_mult=5),
    later=dict(epochs=10, lr=1e-3, classifier_lr_mult=5),
)
param_scheduler = dict(milestone_shares=[0.4, 0.8])
