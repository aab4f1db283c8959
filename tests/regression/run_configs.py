"""The configs of the regression archive's runs: shipped fragments, on very narrow networks."""

CLASSES = ["background", "red", "green"]
NARROW_RESNET = dict(depth=18, stem_channels=4, base_channels=2)
NARROW_HEAD = dict(in_channels=16, channels=6, dilations=(1, 2))
SEGMENTATION_SETTINGS = dict(
    amp=False,
    model=dict(pretrained=None, backbone=NARROW_RESNET, decode_head=NARROW_HEAD),
    schedule=dict(first=dict(epochs=40, lr=0.1), later=dict(epochs=3, lr=0.002)),
    train_dataloader=dict(batch_size=4, num_workers=0),
    val_dataloader=dict(num_workers=0),
)


def build_config(name):
    scenario, method = name.split("/")
    if scenario.endswith("_incremental"):
        return build_classification_config(scenario, method)
    if scenario == "mmseg_config":
        return build_mmseg_config(method)
    return build_segmentation_config(scenario, method)


def build_segmentation_config(scenario, method):
    is_joint = method == "joint"
    if is_joint:
        method = "finetune"
    elif (scenario, method) == ("classes", "vdfd_plus"):
        method = "vdfd_plus_classes"
    fragments = [
        "datasets/cityscapes" if scenario == "cityscapes" else "datasets/folders",
        "models/deeplabv3_r18",
        "schedules/own-data" if method.startswith("vdfd_plus") else "schedules/cityscapes",
        f"methods/{method}",
    ]
    config = dict(
        _base_=[f"vdfd_seg::_base_/{fragment}.py" for fragment in fragments],
        data_root=f"data/{scenario.removeprefix('reordered_')}",
        view_size=32,
        **SEGMENTATION_SETTINGS,
    )
    config["model"] = dict(config["model"], backbone=dict(NARROW_RESNET, strides=(1, 2, 1, 1)))
    if scenario == "cityscapes":
        return dict(config, scenario=dict(order=["aachen", "frankfurt"]))
    scenario_settings = {
        "domains": dict(mode="domains", joint=is_joint),
        "classes": dict(mode="overlapped", order=[["red"], ["green"]]),
        "reordered_classes": dict(mode="overlapped", order=[["green"], ["red"]]),
    }
    return dict(config, classes=CLASSES, scenario=scenario_settings[scenario])


def build_mmseg_config(method):
    """MMSegmentation's own DeepLabV3 config, with its auxiliary head, readers and transforms."""
    config = dict(
        _base_=[
            "mmseg::deeplabv3/deeplabv3_r50-d8_4xb2-40k_cityscapes-512x1024.py",
            f"vdfd_seg::_base_/methods/{method}.py",
        ],
        data_root="data/domains",
        **SEGMENTATION_SETTINGS,
    )
    config["model"] = dict(
        config["model"],
        data_preprocessor=dict(size=(32, 32)),
        auxiliary_head=dict(in_channels=8, channels=4),
    )
    loading = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
    cropping = [dict(type="RandomCrop", crop_size=(32, 32)), dict(type="RandomFlip", prob=0.5)]
    for split, augmentation in (("train", cropping), ("val", [])):
        dataset = dict(
            _delete_=True,
            type="BaseSegDataset",
            data_root=config["data_root"],
            img_suffix=".png",
            metainfo=dict(classes=CLASSES, palette=[[0, 0, 0], [255, 0, 0], [0, 255, 0]]),
            data_prefix=dict(img_path=f"img_dir/{split}", seg_map_path=f"ann_dir/{split}"),
            pipeline=[*loading, *augmentation, dict(type="PackSegInputs")],
        )
        config[f"{split}_dataloader"] = dict(config[f"{split}_dataloader"], dataset=dataset)
    return config


def build_classification_config(scenario, method):
    base = "10-split" if scenario == "task_incremental" else "class-10-split-ssl"
    dataset = dict(_delete_=True, type="ClassFolders", size=12)
    augmentation = [dict(type="BatchView", size=12, padding=1, flip=True)]
    config = dict(
        _base_=[f"vdfd_seg::{method}/cifar100-small_{base}.py"],
        data_root="data/class_folders",
        amp=False,
        scenario=dict(split="2-2"),
        model=dict(backbone=dict(base_channels=2), channels=16),
        schedule=dict(first=dict(epochs=30), later=dict(epochs=3)),
        train_dataloader=dict(
            batch_size=8, dataset=dict(dataset, part="train", pipeline=augmentation)
        ),
        val_dataloader=dict(dataset=dict(dataset, part="val")),
    )
    if method in ("icarl", "gd"):
        config["custom_hooks"] = [dict(type="CoresetHook", size=8, sampler="herding")]
    return config
