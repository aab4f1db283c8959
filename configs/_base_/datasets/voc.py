data_root = "data/VOCdevkit/VOC2012"
scenario = dict(split="15-1", mode="overlapped", order=None)

train_dataloader = dict(
    batch_size=24,
    num_workers=8,
    dataset=dict(
        type="PascalVOC",
        max_copies=0.01,  # The published sets are used as they are.
        ann_file="ImageSets/Segmentation/train_aug.txt",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClassAug"),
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
    batch_size=8,
    num_workers=4,
    dataset=dict(
        type="PascalVOC",
        ann_file="ImageSets/Segmentation/val.txt",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
        # The published test view: the central square.
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadMask"),
            dict(type="CentreView", size=512),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_evaluator = dict(type="MeanIoU")
