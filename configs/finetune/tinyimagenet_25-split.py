_base_ = [
    "../_base_/datasets/tinyimagenet.py",
    "../_base_/models/preact_r18.py",
    "../_base_/schedules/task-incremental.py",
]

schedule = dict(
    first=dict(lr=5e-5, classifier_lr_mult=100), later=dict(lr=5e-5, classifier_lr_mult=100)
)
optim_wrapper = dict(optimizer=dict(weight_decay=1e-5))
