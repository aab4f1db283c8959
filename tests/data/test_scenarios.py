import json

import numpy as np
import pytest
from helpers import REPOSITORY, read_json, train
from PIL import Image

from vdfd_seg.scenarios import DomainScenario


@pytest.mark.parametrize("seed", range(20))
def test_any_split_uses_each_image_once(seed):
    random = np.random.default_rng(seed)
    first, step, later = random.integers(1, 5), random.integers(1, 4), random.integers(0, 4)
    order = [f"d{index}" for index in random.permutation(first + step * later)]
    images = {f"{d}/{index}": d for d in order for index in range(random.integers(2, 12))}

    scenario = DomainScenario(split=f"{first}-{step}", order=order, held_out="fifth")
    plan = scenario.plan(images, {}, classes=3)

    assert [task.number for task in plan.tasks] == list(range(1, later + 2))
    assert "+".join(task.name for task in plan.tasks) == "+".join(order)
    assert sorted(i for task in plan.tasks for i in task.train + task.held_out) == sorted(images)
    for task in plan.tasks:
        assert {images[i] for i in task.train + task.held_out} == set(task.name.split("+"))
    assert plan == scenario.plan(dict(reversed(images.items())), {}, classes=3)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("scenario.split=2-2", "split 2-2 does not fit 3 domains"),
        ("scenario.split=4-1", "split 4-1 does not fit 3 domains"),
        ("scenario.split=3", "two positive numbers"),
        ("scenario.order=[sunhaven,paris]", "no images of paris"),
        ("scenario.order=[sunhaven,sunhaven]", "sunhaven more than once"),
        ("scenario.order=sunhaven", "order must list domains"),
        ("scenario.held_out=val", "task 1 (sunhaven) has 10 training and 0 evaluation images"),
        ("scenario.slpit=1-1", "Did you mean split?"),
        ("scenario.domain_pattern=^(x)", "belongs to no domain"),
    ],
)
def test_a_scenario_that_does_not_fit_is_named(cli, cities, option, message):
    error = cli.error("check_data", "vdfd/demo", "--data-root", cities, "--cfg-options", option)
    assert message in error


def test_camvid_drives_in_any_order(cli, shared):
    def sizes(*options):
        root = shared / "data/camvid"
        shown = cli("check_data", "vdfd/camvid_1-1", "--data-root", root, "--json", *options)
        return [(t["name"], len(t["train"]), len(t["eval"])) for t in json.loads(shown)["tasks"]]

    assert sizes() == [
        ("0006R0", 81, 20),
        ("Seq05VD", 137, 54),
        ("0016E5", 244, 115),
        ("0001TP", 98, 141),
    ]
    # A drive's name that also reads as a number.
    reordered = sizes("--cfg-options", "scenario.order=[0016E5,0001TP]")
    assert reordered == [("0016E5", 244, 61), ("0001TP", 98, 87)]


def test_a_stock_mmseg_dataset_is_cut_into_tasks(cli, tmp_path):
    """ADE20K's reader, with its flat folders and shifted labels, behind mmseg's own transforms."""
    for part in ("training", "validation"):
        for kind in ("images", "annotations"):
            (tmp_path / kind / part).mkdir(parents=True)
        for name in ("north_1", "north_2", "south_1", "south_2"):
            Image.new("RGB", (32, 32)).save(tmp_path / "images" / part / f"{name}.jpg")
            Image.new("L", (32, 32), 150).save(tmp_path / "annotations" / part / f"{name}.png")
    (tmp_path / "stock.py").write_text(f"""
_base_ = [{str(REPOSITORY / "configs/vdfd/demo.py")!r}]
scenario = dict(held_out="val", domain_pattern="^([a-z]+)_")
load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
train_dataloader = dict(dataset=dict(
    type="ADE20KDataset",
    data_prefix=dict(img_path="images/training", seg_map_path="annotations/training"),
    pipeline=[*load, dict(type="RandomView", size=32), dict(type="PackSegInputs")],
))
val_dataloader = dict(dataset=dict(
    type="ADE20KDataset",
    data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
    pipeline=[*load, dict(type="PackSegInputs")],
))
""")
    cli(*train("stock.py", tmp_path, "run", epochs=1))
    results = read_json("run/results.json")
    assert results["tasks"] == ["north", "south"]
    assert [iou is not None for iou in results["per_class"][-1]] == [False] * 149 + [True]


def test_prepare_camvid_holds_out_two_stretches_of_each_drive(cli, tmp_path):
    for index in range(20):
        part = ("train", "val", "test")[index % 3]
        for drive in ("0006R0", "Seq05VD", "0016E5", "0001TP"):
            for folder, picture in (
                (part, Image.new("RGB", (2, 1))),
                (f"{part}annot", Image.fromarray(np.uint8([[10, 11]]))),
            ):
                (tmp_path / "CamVid" / folder).mkdir(parents=True, exist_ok=True)
                picture.save(tmp_path / "CamVid" / folder / f"{drive}_{index:02d}.png")

    cli("prepare_camvid", "CamVid")

    first = json.loads(cli("check_data", "vdfd/camvid_1-1", "--json"))["tasks"][0]
    assert first["eval"] == ["0006R0_04", "0006R0_05", "0006R0_14", "0006R0_15"]
    mask = Image.open("data/camvid/ann_dir/train/0006R0/0006R0_00.png")
    assert np.asarray(mask).tolist() == [[10, 255]]
    assert "is not empty" in cli.error("prepare_camvid", "CamVid")
    assert "lacks train, trainannot" in cli.error("prepare_camvid", "data", "--out", "other")
