data_root = "data/cifar-100-python"
scenario = dict(split="10-10", mode="task-incremental", order=None)

train_dataloader = dict(
    batch_size=32,
    num_workers=0,
    dataset=dict(
        type="CIFAR100",
        max_copies=0.01,  # The published sets are used as they are.
        part="train",
        pipeline=[dict(type="BatchView", size=32, padding=4, flip=True)],
    ),
)
val_dataloader = dict(batch_size=250, num_workers=0, dataset=dict(type="CIFAR100", part="test"))
val_evaluator = dict(type="Accuracy")
