"""Class-incremental tasks: their images, their labels, and the index of each mask's classes."""

import os

import numpy as np
import pytest
from helpers import class_config, read_json, shown_tasks, train
from PIL import Image

from vdfd_seg.datasets import LoadMask
from vdfd_seg.engine import Experiment, load_config, make_plan
from vdfd_seg.scenarios import ClassScenario


@pytest.mark.parametrize("seed", range(20))
def test_any_split_follows_the_published_rules(seed):
    random = np.random.default_rng(seed)
    first, step, later = random.integers(1, 5), random.integers(1, 4), random.integers(0, 4)
    count = first + step * later
    order = (random.permutation(count) + 1).tolist()
    names = ["background", *(f"class{label}" for label in range(1, count + 1))]

    def images(part):
        mixed = [set(random.integers(0, count + 1, 3).tolist()) for _ in range(30)]
        masks = [*mixed, {0}, set(), *({label} for label in order)]
        return {f"{part}{index}": shown for index, shown in enumerate(masks)}

    training, val = images("train"), images("val")
    overlapped, disjoint, joint = (
        ClassScenario(split=f"{first}-{step}", order=order, **settings).plan(training, val, names)
        for settings in (
            dict(mode="overlapped"),
            dict(mode="disjoint"),
            dict(mode="disjoint", joint=True),
        )
    )

    task_of = {label: max((place - first) // step + 2, 1) for place, label in enumerate(order)}
    tasks_of = {i: {task_of[c] for c in shown - {0}} for i, shown in (training | val).items()}
    for number in range(1, later + 2):
        one, other = overlapped.tasks[number - 1], disjoint.tasks[number - 1]
        assert set(one.train) == {i for i in training if number in tasks_of[i]}
        assert set(other.train) == {i for i in training if number == max(tasks_of[i], default=0)}
        scored = sorted(i for i in val if min(tasks_of[i], default=99) <= number)
        assert sorted(overlapped.scored_after(number)) == scored
        assert one.classes == [0, *order[: first + step * (number - 1)]]
        assert one.new_classes == (step if number > 1 else first + 1)
    (everything,) = joint.tasks
    assert sorted(everything.train) == sorted(i for i in training if tasks_of[i])
    assert (everything.classes, everything.old_classes) == ([0, *order], 0)
    assert joint.digest == disjoint.digest


def test_a_task_labels_only_its_classes_and_is_scored_on_all_so_far(cli, voc):
    whole_view = [{"type": name} for name in ("LoadImageFromFile", "LoadMask", "PackSegInputs")]
    options = [f"train_dataloader.dataset.pipeline={whole_view}"]
    experiment = Experiment(load_config(class_config("finetune"), options, data_root=str(voc)))
    plan = make_plan(experiment)

    def relabelling(loader):
        pairs = set()
        for batch in loader:
            for sample in batch["data_samples"]:
                stored = np.asarray(Image.open(sample.seg_map_path)).flatten().tolist()
                pairs |= set(zip(stored, sample.gt_sem_seg.data.flatten().tolist(), strict=True))
        return pairs - {(0, 0), (255, 255)}

    first, second, _ = plan.tasks
    assert relabelling(experiment.train_loader(first)) == {(7, 1), (2, 2), (15, 0), (3, 0)}
    assert relabelling(experiment.train_loader(second)) == {(7, 0), (2, 0), (15, 3), (3, 0)}
    scored = experiment.val_loader(second, plan.scored_after(2), experiment.catalog.val_pipeline)
    assert relabelling(scored) == {(7, 1), (2, 2), (15, 3), (3, 0)}


def test_an_order_may_be_ids_or_names_and_start_with_the_background(cli, voc):
    config = class_config("finetune")
    tasks = shown_tasks(cli, config, voc)
    assert [task["name"] for task in tasks] == ["car+bicycle", "person", "bird"]
    for order in ("[0,7,2,15,3]", "[car,bicycle,15,bird]"):
        assert shown_tasks(cli, config, voc, f"scenario.order={order}") == tasks


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("scenario.split=3-2", "split 3-2 does not fit 4 classes"),
        ("scenario.order=[7,2,21]", "21, which is not a class"),
        ("scenario.order=[7,2,cta]", "cta, which is not a class"),
        ("scenario.order=[7,2,car]", "7 more than once"),
        ("scenario.order=[7,0,2]", "always learned first"),
        ("scenario.order=[7,2,4]", "task 2 (boat) has no training image"),
        ("scenario.held_out=fifth", "has no setting held_out"),
        ("val_dataloader.dataset.ann_file=ImageSets/Segmentation/train.txt", "is in both"),
        ("train_dataloader.dataset.ann_file=train_aug.txt", "prepare_voc"),
    ],
)
def test_a_scenario_that_does_not_fit_is_named(cli, voc, option, message):
    config = class_config("finetune")
    assert message in cli.error("check_data", config, "--data-root", voc, "--cfg-options", option)


def test_a_dataset_without_background_is_refused(cli, cities):
    scenario = "scenario={'_delete_':True,'split':'9-9','mode':'overlapped'}"
    error = cli.error("check_data", "vdfd/demo", "--data-root", cities, "--cfg-options", scenario)
    assert "class 0, which here is road" in error


def test_a_mask_is_read_once_and_again_when_it_changes(cli, voc, monkeypatch):
    read, load = [], LoadMask.transform
    monkeypatch.setattr(LoadMask, "transform", lambda *given: read.append(1) or load(*given))
    config = class_config("finetune")
    before = shown_tasks(cli, config, voc)
    assert shown_tasks(cli, config, voc) == before
    assert len(read) == 48

    mask = voc / "SegmentationClass/2007_train000.png"
    old = mask.stat()
    Image.new("L", (32, 32), 15).save(mask)
    os.truncate(mask, old.st_size)  # As a copy that keeps the size and the time would leave it.
    os.utime(mask, ns=(old.st_atime_ns, old.st_mtime_ns))
    after = shown_tasks(cli, config, voc)
    assert len(read) == 49
    assert ["2007_train000" in task["train"] for task in before] == [True, False, False]
    assert ["2007_train000" in task["train"] for task in after] == [False, True, False]


def test_a_damaged_or_unwritable_index_changes_nothing(cli, voc, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = class_config("finetune")
    tasks = shown_tasks(cli, config, voc)
    (index,) = tmp_path.glob("cache/vdfd-seg/*")
    assert "_train" not in index.read_text()
    index.write_text(index.read_text()[:50])
    assert shown_tasks(cli, config, voc) == tasks
    monkeypatch.setenv("XDG_CACHE_HOME", str(index))
    assert shown_tasks(cli, config, voc) == tasks


@pytest.mark.parametrize(
    "line",
    [
        "{0}\r\n",
        "{0}.jpg\n",
        "JPEGImages\\{0}.jpg\tMasks\\{0}.png\r\n",
        "  {0} \n\n",
        "/JPEGImages/{0}.jpg /SegmentationClassAug/{0}.png\n",
    ],
)
def test_lists_read_the_same_however_they_were_saved(cli, voc, line):
    config, listing = class_config("finetune"), voc / "ImageSets/Segmentation/train.txt"
    tasks = shown_tasks(cli, config, voc)
    ids = [*listing.read_text().split(), "2008_not_in_the_subset"]
    listing.write_bytes("".join(map(line.format, ids)).encode("utf-8-sig"))
    assert shown_tasks(cli, config, voc) == tasks


def test_the_real_subset_has_its_images(cli, shared):
    tasks = shown_tasks(cli, "vdfd/voc-small_15-1", shared / "data/VOCdevkit/VOC2012")
    assert [len(task["train"]) for task in tasks] == [272, 19, 14, 19, 18, 26]
    assert [len(tasks[index]["eval"]) for index in (0, -1)] == [275, 321]


def test_ade20k_trains_and_scores_its_unannotated_pixels(cli, tmp_path):
    mask = np.resize(np.arange(151, dtype=np.uint8), (32, 32))
    for part in ("training", "validation"):
        for kind in ("images", "annotations"):
            (tmp_path / kind / part).mkdir(parents=True)
        Image.new("RGB", (32, 32)).save(tmp_path / "images" / part / "ADE_1.jpg")
        Image.fromarray(mask).save(tmp_path / "annotations" / part / "ADE_1.png")
    narrow = [f"model.backbone.{key}=2" for key in ("stem_channels", "base_channels")]
    narrow += ["model.backbone.depth=18", "model.decode_head.in_channels=16"]
    narrow += ["model.pretrained=None", "val_dataloader.dataset.pipeline.2.size=32"]
    narrow += [f"{part}_dataloader.num_workers=0" for part in ("train", "val")]

    cli(*train("vdfd/ade20k_100-50", tmp_path, "run", options=narrow, epochs=1))

    results = read_json("run/results.json")
    assert results["classes"][:2] == ["background", "wall"]
    assert [sum(iou is not None for iou in row) for row in results["per_class"]] == [101, 151]
