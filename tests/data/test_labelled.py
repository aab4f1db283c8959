"""Classification data as users bring it."""

import errno
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from helpers import Payload, classify, read_json, shown_tasks, write_class_folders
from PIL import Image

from vdfd_seg.datasets import BatchView
from vdfd_seg.engine import Experiment, load_config, make_plan


def test_cifar_gives_each_image_its_pixels_and_label(shared):
    root = shared / "data/cifar-100-python"
    experiment = Experiment(load_config("vdfd/cifar100-small_10-split", data_root=str(root)))
    tasks = make_plan(experiment).tasks
    assert [(len(task.train), len(task.held_out)) for task in tasks] == [(1000, 300)] * 10

    stored = pickle.loads((root / "test").read_bytes(), encoding="latin1")
    images = tasks[3].held_out[::60]
    (batch,) = experiment.val_loader(tasks[3], images, experiment.catalog.val_pipeline)
    for image, pixels, label in zip(images, batch["inputs"], batch["data_samples"], strict=True):
        row = stored["filenames"].index(Path(image).name)
        assert pixels.flatten().tolist() == stored["data"][row].tolist()
        assert label == stored["fine_labels"][row]


def test_a_subset_of_cifar_takes_the_first_names_of_each_class(cli, shared):
    root, config = shared / "data/cifar-100-python", "vdfd/cifar100-small_10-split"
    whole = shown_tasks(cli, config, root)[0]["train"]
    part = shown_tasks(cli, config, root, "train_dataloader.dataset.per_class=(0,3)")[0]["train"]
    assert len(part) == 30
    assert [f"{name}.png" for name in part[:3]] == sorted(f"{name}.png" for name in whole[:100])[:3]


@pytest.mark.parametrize("content", [pickle.dumps(Payload(), 2), pickle.dumps({"a": 1})[:-3], b""])
def test_a_bad_cifar_file_is_named_and_runs_no_code(cli, content):
    Path("meta").write_bytes(content)
    error = cli.error("check_data", "vdfd/cifar100_10-split", "--data-root", ".")
    assert "meta cannot be read as a CIFAR-100 file" in error
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("cifar100_10-split", "cifar-100-python.tar.gz"),
        ("tinyimagenet_25-split", "tiny-imagenet-200.zip"),
        ("subimagenet_10-split", "image-net.org"),
        ("5-datasets_5-split", "SET/{train,val}/CLASS/"),
    ],
)
def test_missing_data_says_where_to_get_it(cli, config, advice):
    assert advice in cli.error("train", f"vdfd/{config}")


def test_tiny_imagenet_with_its_flat_validation_folder(cli, shared):
    root = shared / "data/tiny-imagenet-200"
    first, second = shown_tasks(cli, "vdfd/tinyimagenet_25-split", root)
    assert [len(first["train"]), len(first["eval"]), len(second["eval"])] == [400, 160, 320]
    lines = (root / "val/val_annotations.txt").read_text().splitlines()
    class_of = {Path(line.split()[0]).stem: line.split()[1] for line in lines}
    assert {class_of[image] for image in first["eval"]} == set(first["name"].split("+"))


def test_folders_may_hold_any_size_mode_and_stray_file(cli, folders):
    Image.new("L", (40, 20), 90).save(folders / "train/a/grey.JPG")
    Image.new("RGBA", (5, 9)).save(folders / "val/b/alpha.png")
    Image.new("CMYK", (12, 12)).save(folders / "train/c/é x.jpeg")
    for stray in ("train/.DS_Store", "train/a/._0.png", "val/a/Thumbs.db", "train/notes.txt"):
        (folders / stray).write_bytes(b"?")
    cli(*classify("finetune", folders, "run", epochs=1))
    tasks = read_json("run/tasks.json")["tasks"]
    assert [(len(t["train"]), len(t["held_out"])) for t in tasks] == [(25, 13), (25, 12), (24, 12)]


def test_faults_in_folders_are_named(cli, folders):
    (folders / "train/e/3.png").write_bytes(b"?")
    assert "e/3.png cannot be read" in cli.error(*classify("finetune", folders, "run"))
    Image.new("I;16", (4, 4), 900).save(folders / "train/e/3.png")
    assert "e/3.png has 16 bits a channel" in cli.error(*classify("finetune", folders, "run"))
    cli(*classify("finetune", folders, "run", "--until-task", 1, epochs=1))
    (folders / "train/cc").mkdir()
    error = cli.error(*classify("finetune", folders, "run", "--resume", epochs=1))
    assert "not those that the run" in error
    shutil.rmtree("run")
    shutil.move(folders / "val/b", folders / "val/B")
    assert "the class B has no training image" in cli.error(*classify("finetune", folders, "run"))


def test_five_datasets_are_five_tasks(cli, tmp_path):
    sets = ["cifar10", "mnist", "svhn", "notmnist", "fashion-mnist"]
    for name in sets[:-1]:
        write_class_folders(tmp_path / name, classes="0123456789", counts=(1, 1))
    assert "fashion-mnist" in cli.error("check_data", "vdfd/5-datasets_5-split", "--data-root", ".")
    write_class_folders(tmp_path / sets[-1], classes="0123456789", counts=(1, 1))
    tasks = shown_tasks(cli, "vdfd/5-datasets_5-split", ".")
    assert [task["name"] for task in tasks] == [
        "+".join(f"{name}/{digit}" for digit in range(10)) for name in sets
    ]


def test_a_view_is_a_uniform_padded_crop_and_flip_of_each_image():
    image = np.arange(1, 28, dtype=np.uint8).reshape(3, 3, 3)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    crops = [padded[top : top + 3, left : left + 3] for top in range(3) for left in range(3)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[:, ::-1])}
    images, seeds = np.stack([image] * 1800), np.random.default_rng(0).integers(2**32, size=1800)
    view = BatchView(size=3, padding=1, flip=True)

    views = view(dict(images=images, seeds=seeds))["images"]

    found, counts = np.unique(views, axis=0, return_counts=True)
    assert {one.tobytes() for one in found} == expected
    assert scipy.stats.chisquare(counts).pvalue > 0.01
    assert (view(dict(images=images[:5], seeds=seeds[5:10]))["images"] == views[5:10]).all()
    assert (view(dict(images=images[:1], seeds=None))["images"] == image).all()


def test_an_inaccessible_class_directory_is_reported_and_not_skipped(cli, folders, monkeypatch):
    """Permissions do not restrict root, so `os.stat` raises the error instead."""

    def deny_class_c(path, *arguments, stat=os.stat, **keywords):
        if str(path).endswith(("train/c", "val/c")):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return stat(path, *arguments, **keywords)

    monkeypatch.setattr(os, "stat", deny_class_c)
    error = cli.error(*classify("finetune", folders, "run"))
    assert re.search(r"Permission denied: '.*/(train|val)/c'", error)
