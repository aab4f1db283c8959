sets = ["cifar10", "mnist", "svhn", "notmnist", "fashion-mnist"]
source = f"SET is each of {', '.join(sets)}: save these datasets' images as files."
data_root = "data/5-datasets"
scenario = dict(split="10-10", mode="task-incremental", order=None)

train_dataloader = dict(
    batch_size=16,
    num_workers=0,
    dataset=dict(
        type="ClassFolders",
        max_copies=0.05,  # The published sets are used as they are.
        part="train",
        source=source,
        size=32,
        sets=sets,
        pipeline=[dict(type="BatchView", size=32, padding=4, flip=True)],
    ),
)
val_dataloader = dict(
    batch_size=250, num_workers=0, dataset=dict(type="ClassFolders", part="val", size=32, sets=sets)
)
val_evaluator = dict(type="Accuracy")
