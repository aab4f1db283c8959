_base_ = [
    "../_base_/datasets/cifar100.py",
    "../_base_/models/preact_r18.py",
    "../_base_/schedules/task-incremental.py",
]

model = dict(data_preprocessor=dict(mean=[129.3, 124.2, 112.5], std=[68.1, 65.3, 70.4]))
