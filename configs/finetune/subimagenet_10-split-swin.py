_base_ = [
    "../_base_/datasets/subimagenet.py",
    "../_base_/models/swin_t.py",
    "../_base_/schedules/task-incremental.py",
]

schedule = dict(
    first=dict(epochs=90, classifier_lr_mult=1), later=dict(epochs=90, classifier_lr_mult=1)
)
optim_wrapper = dict(optimizer=dict(weight_decay=5e-5))
param_scheduler = [
    dict(type="LinearLR", by_epoch=True, start_factor=1e-3, end=5),
    dict(type="CosineAnnealingLR", by_epoch=True, begin=5, eta_min=1e-6),
]
