"""MMSegmentation's own configs, narrowed, on a folder of `write_folder`."""

from pathlib import Path

CLASSES = ("background", "red", "green")
RESNET = dict(depth=18, stem_channels=8, base_channels=8)
HEADS = dict(
    decode_head=dict(in_channels=64, channels=16, num_classes=3),
    auxiliary_head=dict(in_channels=32, channels=8, num_classes=3),
)
WIDTHS = [8, 16, 32, 64]
NETWORKS = {
    "deeplabv3": (
        "deeplabv3/deeplabv3_r50-d8_4xb2-40k_cityscapes-512x1024.py",
        dict(backbone=RESNET, **HEADS),
    ),
    "deeplabv3plus": (
        "deeplabv3plus/deeplabv3plus_r50-d8_4xb2-40k_cityscapes-512x1024.py",
        dict(
            HEADS,
            backbone=RESNET,
            decode_head=dict(HEADS["decode_head"], c1_in_channels=8, c1_channels=4),
        ),
    ),
    "pspnet": (
        "pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py",
        dict(backbone=RESNET, **HEADS),
    ),
    "segformer": (
        "segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py",
        dict(
            backbone=dict(init_cfg=None, embed_dims=4, num_layers=[1] * 4),
            decode_head=dict(in_channels=[4, 8, 20, 32], channels=16, num_classes=3),
        ),
    ),
    "upernet-swin": (
        "swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
        dict(
            HEADS,
            backbone=dict(init_cfg=None, embed_dims=8, depths=[2] * 4, num_heads=[1] * 4),
            decode_head=dict(HEADS["decode_head"], in_channels=WIDTHS),
        ),
    ),
}


def stock_config(network, data_root, *, vdfd=False, path="stock.py", **keys):
    base, model = NETWORKS[network]
    load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
    crop = [dict(type="RandomCrop", crop_size=(32, 32)), dict(type="RandomFlip", prob=0.5)]
    settings = dict(
        _base_=[f"mmseg::{base}", *["vdfd_seg::_base_/methods/vdfd.py"] * vdfd],
        model=dict(model, pretrained=None, data_preprocessor=dict(size=(32, 32))),
    )
    for part, view in (("train", crop), ("val", [])):
        dataset = dict(
            _delete_=True,
            type="BaseSegDataset",
            data_root=str(data_root),
            img_suffix=".png",
            metainfo=dict(classes=CLASSES, palette=[[0, 0, 0], [255, 0, 0], [0, 255, 0]]),
            data_prefix=dict(img_path=f"img_dir/{part}", seg_map_path=f"ann_dir/{part}"),
            pipeline=[*load, *view, dict(type="PackSegInputs")],
        )
        loader = dict(num_workers=0, persistent_workers=False, dataset=dataset)
        settings[f"{part}_dataloader"] = dict(loader, batch_size=4 if part == "train" else 1)
    Path(path).write_text("".join(f"{k} = {v!r}\n" for k, v in (settings | keys).items()))
    return path
