"""The shipped defaults give a usable model without manual options."""

from pathlib import Path

import numpy as np
import pytest
from case_support import (
    SetupError,
    assert_success,
    load_checkpoint,
    make_config,
    make_sample,
    read_pixels,
    read_results,
    run_command,
    run_setup_command,
    write_config,
    write_dataset,
)
from PIL import Image

BATCH_NORM = dict(_delete_=True, type="BN")
BATCH_NORM_MODEL = dict(backbone=dict(norm_cfg=BATCH_NORM), decode_head=dict(norm_cfg=BATCH_NORM))


def write_voc_dataset(data_root):
    """Write one training and one validation image for each of VOC's 20 object classes."""
    rng = np.random.default_rng(0)
    for name in (
        "JPEGImages",
        "SegmentationClass",
        "SegmentationClassAug",
        "ImageSets/Segmentation",
    ):
        Path(data_root, name).mkdir(parents=True)
    for offset, list_names in ((0, ("train", "train_aug")), (100, ("val",))):
        stems = [f"2007_{offset + class_id:06}" for class_id in range(1, 21)]
        for name in list_names:
            Path(data_root, f"ImageSets/Segmentation/{name}.txt").write_text("\n".join(stems))
        for class_id, stem in enumerate(stems, start=1):
            image, mask = make_sample(rng, class_ids=[1])
            Image.fromarray(image).save(f"{data_root}/JPEGImages/{stem}.jpg")
            for name in ("SegmentationClass", "SegmentationClassAug"):
                Image.fromarray(mask * class_id).save(f"{data_root}/{name}/{stem}.png")


def test_adding_a_class_with_default_options_scores_within_3_miou_of_manual_options():
    """The checkpoint has the schedule of a domain benchmark; only the new class is labeled."""
    write_dataset("north", train_count=16, val_count=6)
    write_dataset("rocks", seed=1, class_ids=(1, 2, 3), train_count=8, val_count=6)
    for path in Path("rocks/ann_dir/train").iterdir():
        Image.fromarray(np.where(read_pixels(path) == 3, 3, 0).astype(np.uint8)).save(path)
    schedule = dict(first=dict(epochs=25), later=dict(max_grad_norm=3))
    config = make_config(schedule_name="camvid", schedule=schedule, view_size=64)
    write_config("config.py", config | dict(model=BATCH_NORM_MODEL))
    run_setup_command("train config.py --work-dir first")
    command = "extend first/task_1.pth --data-root rocks --new-classes rock --old-data north"
    run_setup_command(
        f"{command} --work-dir manual --cfg-options schedule.later.freeze_norm=True "
        "schedule.later.freeze_backbone_for_classes=True"
    )

    result = run_command(f"{command} --work-dir default")

    assert_success(result)
    default_miou, manual_miou = (read_results(name)["final"] for name in ("default", "manual"))
    assert default_miou >= manual_miou - 3


def test_vdfd_keeps_predicting_the_background_through_short_class_tasks():
    write_dataset("north", class_ids=(1, 2, 3), train_count=16, val_count=6)
    config = make_config(
        method="vdfd",
        schedule_name="voc",
        schedule=dict(first=dict(epochs=20), later=dict(epochs=6)),
        classes=["background", "crop", "weed", "rock"],
        scenario=dict(mode="overlapped", split="1-1"),
        model=BATCH_NORM_MODEL,
        view_size=64,
    )
    write_config("config.py", config)

    result = run_command("train config.py --work-dir run")

    assert_success(result)
    background_ious = [row[0] for row in read_results("run")["per_class"]]
    if background_ious[0] < 80:
        raise SetupError(f"The background IoU after task 1 must be at least 80: {background_ious}")
    assert min(background_ious) >= 50


@pytest.mark.parametrize("config_name", ["mib/voc_15-1", "mib/voc-small_15-1"])
def test_mib_uses_the_published_distillation_weight_on_voc_15_1(config_name):
    write_voc_dataset("voc")

    run_setup_command(
        f"train {config_name} --data-root voc --work-dir run --epochs 1 --until-task 1 --no-amp "
        "--cfg-options view_size=32 model.pretrained=None model.backbone.depth=18 "
        "model.decode_head.in_channels=512 model.decode_head.channels=16 "
        "train_dataloader.batch_size=8 train_dataloader.num_workers=0 val_dataloader.num_workers=0"
    )

    assert load_checkpoint("run/task_1.pth")["config"]["continual_losses"]["mib"]["weight"] == 100
