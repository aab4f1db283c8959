data_root = "data/cityscapes"
# The literature pools the official training and validation cities, and holds out a fifth.
scenario = dict(split="1-1", order=None, held_out="fifth")

train_dataloader = dict(
    batch_size=24,
    num_workers=8,
    dataset=dict(
        type="CityscapesLabelIds",
        data_prefix=dict(img_path="leftImg8bit/train", seg_map_path="gtFine/train"),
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
    num_workers=4,
    dataset=dict(
        type="CityscapesLabelIds",
        data_prefix=dict(img_path="leftImg8bit/val", seg_map_path="gtFine/val"),
        # Whole images run at the scale that training sees, and are scored at full size.
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(1024, 512), keep_ratio=True, backend="pillow"),
            dict(type="LoadMask"),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_evaluator = dict(type="MeanIoU")
published_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadMask"),
    dict(type="CentreView", size=512),
    dict(type="PackSegInputs"),
]
