data_root = "data/camvid"
scenario = dict(split="1-1", order=None, held_out="val")

train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(
        type="CamVidDrives",
        data_prefix=dict(img_path="img_dir/train", seg_map_path="ann_dir/train"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadMask"),
            dict(type="RandomView", size=160),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    dataset=dict(
        type="CamVidDrives",
        data_prefix=dict(img_path="img_dir/val", seg_map_path="ann_dir/val"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(224, 168), keep_ratio=True, backend="pillow"),
            dict(type="LoadMask"),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_evaluator = dict(type="MeanIoU")
