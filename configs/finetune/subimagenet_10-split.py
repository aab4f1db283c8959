_base_ = [
    "../_base_/datasets/subimagenet.py",
    "../_base_/models/preact_r50.py",
    "../_base_/schedules/task-incremental.py",
]

optim_wrapper = dict(optimizer=dict(weight_decay=1e-5))
