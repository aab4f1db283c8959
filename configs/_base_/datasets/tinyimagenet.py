data_root = "data/tiny-imagenet-200"
scenario = dict(split="8-8", mode="task-incremental", order=None)

train_dataloader = dict(
    batch_size=16,
    num_workers=0,
    dataset=dict(
        type="TinyImageNet",
        max_copies=0.01,  # The published sets are used as they are.
        part="train",
        pipeline=[dict(type="BatchView", size=64, padding=4, flip=True)],
    ),
)
val_dataloader = dict(batch_size=250, num_workers=0, dataset=dict(type="TinyImageNet", part="val"))
val_evaluator = dict(type="Accuracy")
