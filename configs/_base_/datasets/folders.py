# {img_dir,ann_dir}/{train,val}/, with or without a folder for each domain.
train_dataloader = dict(
    batch_size=8,
    num_workers=2,
    dataset=dict(
        type="FolderDataset",
        data_prefix=dict(img_path="img_dir/train", seg_map_path="ann_dir/train"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadMask"),
            dict(type="RandomView", size=512),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    dataset=dict(
        type="FolderDataset",
        data_prefix=dict(img_path="img_dir/val", seg_map_path="ann_dir/val"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(2048, 512), keep_ratio=True, backend="pillow"),
            dict(type="LoadMask"),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_evaluator = dict(type="MeanIoU")
