_base_ = [
    "../_base_/datasets/5-datasets.py",
    "../_base_/models/preact_r18.py",
    "../_base_/schedules/task-incremental.py",
]

model = dict(data_preprocessor=dict(mean=[81.1, 81.1, 81.6], std=[69.4, 69.6, 70.1]))
schedule = dict(
    first=dict(epochs=30, lr=5e-4, classifier_lr_mult=10),
    later=dict(epochs=30, lr=5e-4, classifier_lr_mult=10),
)
optim_wrapper = dict(optimizer=dict(weight_decay=5e-5))
param_scheduler = dict(milestone_shares=[15 / 30, 20 / 30])
