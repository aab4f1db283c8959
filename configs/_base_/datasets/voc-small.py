# The images of 2007 among VOC 2012's own segmentation sets: 311 to train on, 321 to score.
data_root = "data/VOCdevkit/VOC2012"
scenario = dict(split="15-1", mode="overlapped", order=None)

train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    dataset=dict(
        type="PascalVOC",
        ann_file="ImageSets/Segmentation/train.txt",
        id_prefix="2007_",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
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
    batch_size=8,
    num_workers=0,
    dataset=dict(
        type="PascalVOC",
        ann_file="ImageSets/Segmentation/val.txt",
        id_prefix="2007_",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
        # The published test view: the central square.
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadMask"),
            dict(type="CentreView", size=160),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_evaluator = dict(type="MeanIoU")
