data_root = "data/ADEChallengeData2016"
scenario = dict(split="100-50", mode="overlapped", order=None)

train_dataloader = dict(
    batch_size=24,
    num_workers=8,
    dataset=dict(
        type="ADE20KWithBackground",
        max_copies=0.01,  # The published sets are used as they are.
        data_prefix=dict(img_path="images/training", seg_map_path="annotations/training"),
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
        type="ADE20KWithBackground",
        data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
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
