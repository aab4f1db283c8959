data_root = "data/subimagenet"
scenario = dict(split="10-10", mode="task-incremental", order=None)

train_dataloader = dict(
    batch_size=16,
    num_workers=8,
    dataset=dict(
        type="ClassFolders",
        max_copies=0.02,  # The published sets are used as they are.
        part="train",
        source="ImageNet is at https://www.image-net.org/.",
        size=256,
        pipeline=[dict(type="BatchView", size=224, flip=True)],
    ),
)
val_dataloader = dict(
    batch_size=50,
    num_workers=8,
    dataset=dict(
        type="ClassFolders", part="val", size=256, pipeline=[dict(type="BatchView", size=224)]
    ),
)
val_evaluator = dict(type="Accuracy")
