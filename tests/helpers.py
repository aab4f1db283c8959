import json
import subprocess
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vdfd_seg.commands import main
from vdfd_seg.datasets import PascalVOC
from vdfd_seg.datasets.streets import LOOKS, write_streets

REPOSITORY = Path(__file__).parents[1]
FINETUNE, VDFD = (str(REPOSITORY / f"tests/configs/{name}.py") for name in ("finetune", "vdfd"))
SMALL_VIEW = ["train_dataloader.dataset.pipeline.2.size=32", "train_dataloader.batch_size=4"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    """Runs commands through the entry point that tools/ and the installed script share."""

    def __init__(self, capsys):
        self._capsys = capsys

    def attempt(self, *arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capsys.readouterr())

    def __call__(self, *arguments):
        outcome = self.attempt(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def error(self, *arguments):
        outcome = self.attempt(*arguments)
        assert outcome.status != 0
        assert outcome.err.startswith("error: ")
        return outcome.err


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done


def train(config, data_root, work_dir, *flags, options=(), epochs=2):
    """The arguments of a quick training run."""
    places = ["--data-root", data_root, "--work-dir", work_dir]
    small = ["--epochs", epochs, "--cfg-options", *SMALL_VIEW]
    return ["train", config, *places, *flags, *small, *options]


def write_cities(root, names=tuple(LOOKS), count=10, size=(64, 32), part="train"):
    for name, look in zip(names, cycle(LOOKS.values())):
        write_streets(root, name, look, count=count, size=size, part=part)
    return root


def write_voc(root, classes=(2, 3, 7, 15), count=24, seed=0):
    """Each image shows one or two of the classes as squares in their colours, and a void edge."""
    random = np.random.default_rng(seed)
    colours = np.zeros((256, 3))
    colours[:21] = PascalVOC.METAINFO["palette"]
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    for part in ("train", "val"):
        ids = [f"2007_{part}{index:03d}" for index in range(count)]
        (root / f"ImageSets/Segmentation/{part}.txt").write_text("\n".join(ids) + "\n")
        for index, name in enumerate(ids):
            mask = np.zeros((32, 32), np.uint8)
            mask[:16, 2:16], mask[-1] = classes[index % len(classes)], 255
            if index >= len(classes):
                mask[14:30, 18:] = random.choice(classes)
            image = (colours[mask] + random.normal(30, 8, (32, 32, 3))).clip(0, 255)
            Image.fromarray(image.astype(np.uint8)).save(root / f"JPEGImages/{name}.jpg")
            Image.fromarray(mask).save(root / f"SegmentationClass/{name}.png")
    return root


def write_class_folders(root, classes="abcdef", counts=(12, 6), size=12):
    """Each class is a colour of its own, brighter at the top, under noise."""
    random = np.random.default_rng(0)
    for name in classes:
        look = random.uniform(60, 220, 3) * np.linspace(1, 0.5, size)[:, None, None]
        for part, count in zip(("train", "val"), counts, strict=True):
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                image = (look + random.normal(0, 15, (size, size, 3))).clip(0, 255)
                Image.fromarray(image.astype(np.uint8)).save(root / part / name / f"{index}.png")
    return root


def classify(method, data_root, work_dir, *flags, options=(), epochs=3):
    """The arguments of a quick run of a CIFAR config, on three pairs of `write_class_folders`."""
    small = ["scenario.split=2-2", "model.backbone.base_channels=4", "model.channels=32"]
    small += ["train_dataloader.batch_size=8"]
    for part in ("train", "val"):
        folders = dict(_delete_=True, type="ClassFolders", part=part, size=12)
        view = [dict(type="BatchView", size=12, padding=1, flip=True)] if part == "train" else []
        small.append(f"{part}_dataloader.dataset={dict(folders, pipeline=view)}")
    places = ["--data-root", data_root, "--work-dir", work_dir, "--epochs", epochs]
    config = f"{method}/cifar100-small_10-split"
    return ["train", config, *places, *flags, "--cfg-options", *small, *options]


def class_config(method):
    """Writes the small class-incremental config of a method into the working directory."""
    bases = [
        str(REPOSITORY / path)
        for path in ("tests/configs/classes.py", f"configs/_base_/methods/{method}.py")
    ]
    view = "val_dataloader = dict(dataset=dict(pipeline={!r}))"
    pipeline = [{"type": name} for name in ("LoadImageFromFile", "LoadMask", "PackSegInputs")]
    Path(f"{method}.py").write_text(f"_base_ = {bases!r}\n{view.format(pipeline)}\n")
    return f"{method}.py"


def shown_tasks(cli, config, root, *options):
    flags = ["--cfg-options", *options] if options else []
    return json.loads(cli("check_data", config, "--data-root", root, "--json", *flags))["tasks"]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_checkpoint(path):
    return torch.load(path, weights_only=True)


def same_weights(first, second):
    first, second = (read_checkpoint(path)["state_dict"] for path in (first, second))
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def assert_same_run(first, second):
    """The same files, weights, memory and scores, bit for bit."""
    ours, theirs = (
        sorted(path.relative_to(run) for path in Path(run).rglob("*")) for run in (first, second)
    )
    assert ours == theirs
    for name in ours:
        if name.suffix == ".pth":
            assert same_weights(first / name, second / name)
            memories = (read_checkpoint(run / name)["memory"] for run in (first, second))
            torch.testing.assert_close(*memories, atol=0, rtol=0)
    ours, theirs = ({**read_json(f"{run}/results.json"), "seconds": 0} for run in (first, second))
    assert ours == theirs


OWN_COLOURS = [(0, 0, 0), (200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40)]


def write_folder(root, shown=(1, 2), *, labels=None, domain="", seed=0, counts=(12, 4)):
    """A user's own data. Each class of `shown` is a square in its colour, labelled by `labels`."""
    random = np.random.default_rng(seed)
    table = np.array([(labels or {}).get(label, label) for label in range(256)], np.uint8)
    for part, count in zip(("train", "val"), counts, strict=True):
        images, masks = (Path(root, kind, part, domain) for kind in ("img_dir", "ann_dir"))
        for index in range(count):
            mask = np.zeros((32, 48), np.uint8)
            for place, label in zip(random.permutation(3), shown, strict=False):
                top = random.integers(16)
                mask[top : top + 16, 16 * place : 16 * place + 16] = label
            image = np.array(OWN_COLOURS)[mask] + random.normal(30, 8, (32, 48, 3))
            for folder, pixels in ((images, image.clip(0, 255)), (masks, table[mask])):
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    return Path(root)


def own_config(path, classes=("background", "red", "green"), method="vdfd", **keys):
    """The template as a user would fill it in, on a tiny network."""
    text = (REPOSITORY / "configs/vdfd/own-data.py").read_text()
    text = text.replace("deeplabv3_r18.py", "deeplabv3_tiny.py").replace(
        "/vdfd.py", f"/{method}.py"
    )
    norm = dict(norm_cfg=dict(_delete_=True, type="BN"))
    small = dict(
        classes=list(classes),
        view_size=32,
        model=dict(backbone=norm, decode_head=norm),
        train_dataloader=dict(batch_size=4, num_workers=0),
        val_dataloader=dict(num_workers=0),
        # Without pretraining, the features too must learn a new class.
        schedule=dict(
            first=dict(epochs=15, lr=0.05),
            later=dict(epochs=2, lr=0.01, freeze_backbone_for_classes=False),
        ),
    )
    Path(path).write_text(text + "".join(f"{k} = {v!r}\n" for k, v in (small | keys).items()))
    return Path(path)
