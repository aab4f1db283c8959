"""A small clean dataset in the layout of each shipped reader, and what a run reads from it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from helpers import REPOSITORY, train
from PIL import Image

from vdfd_seg.datasets import ADE20KWithBackground, CamVidDrives, CityscapesLabelIds, PascalVOC
from vdfd_seg.engine import Experiment, load_config, make_plan

SIZE = (32, 16)
OWN_COLOURS = [[10, 20, 30], [200, 0, 0], [0, 200, 0], [0, 0, 200]]
OWN_CLASSES = dict(classes=["soil", "crop", "weed", "stone"], palette=OWN_COLOURS)


@dataclass
class Layout:
    palette: list
    folders: tuple = ("img_dir/{}", "ann_dir/{}")
    suffixes: tuple = (".jpg", ".png")
    ids: tuple = (0, 1, 2, 3)  # as stored, for the classes 0 to 3
    void_colour: tuple = (0, 0, 0)
    has_domains: bool = True


LAYOUTS = {
    "FolderDataset": Layout(OWN_COLOURS, void_colour=(255, 255, 255)),
    "CamVidDrives": Layout(CamVidDrives.METAINFO["palette"]),
    "CityscapesLabelIds": Layout(
        CityscapesLabelIds.METAINFO["palette"],
        ("leftImg8bit/{}", "gtFine/{}"),
        ("_leftImg8bit.png", "_gtFine_labelIds.png"),
        ids=(7, 8, 11, 12),
        void_colour=(111, 74, 0),
    ),
    "PascalVOC": Layout(
        PascalVOC.METAINFO["palette"],
        ("JPEGImages", "SegmentationClass"),
        void_colour=(224, 224, 192),
        has_domains=False,
    ),
    "ADE20KWithBackground": Layout(
        ADE20KWithBackground.METAINFO["palette"],
        ("images/{}", "annotations/{}"),
        void_colour=(255, 255, 255),
        has_domains=False,
    ),
}


class Tree:
    """Two tasks, and 12 training and 4 validation pairs. The config is `mine.py`."""

    def __init__(self, reader, root="data", metainfo=OWN_CLASSES):
        self.root, self.layout = Path(root), LAYOUTS[reader]
        self.images, self.masks, self.labels = [], [], []
        random = np.random.default_rng(0)
        config = f"_base_ = [{str(REPOSITORY / 'tests/configs/finetune.py')!r}]\n"
        for part, count in (("train", 12), ("val", 4)):
            folders = [folder.format(part) for folder in self.layout.folders]
            names = [f"{part} é{index:02d}" for index in range(count)]
            for index, name in enumerate(names):
                domain = ("north", "süd")[index % 2] * self.layout.has_domains
                self._write(random, [self.root / one / domain for one in folders], name)
            dataset = dict(
                type=reader, data_prefix=dict(img_path=folders[0], seg_map_path=folders[1])
            )
            if reader == "PascalVOC":
                dataset["ann_file"] = f"{part}.txt"
                (self.root / f"{part}.txt").write_text("\n".join(names), encoding="utf-8")
            if reader == "FolderDataset" and part == "train":
                dataset["metainfo"] = metainfo
            config += f"{part}_dataloader = dict(dataset={dataset!r})\n"
        scenario = dict(held_out="val", order=["north", "süd"])
        if not self.layout.has_domains:
            scenario = dict(_delete_=True, mode="overlapped", split="2-1", order=[1, 2, 3])
        Path("mine.py").write_text(f"{config}scenario = {scenario!r}\n", encoding="utf-8")

    def _write(self, random, folders, name):
        image, mask = (f / (name + s) for f, s in zip(folders, self.layout.suffixes, strict=True))
        labels = np.kron(
            random.permutation([0, 1, 2, 3, 255, 1, 2, 3]).reshape(2, 4), np.ones((8, 8))
        )
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        # Grey, so that every mode can hold it, and a PNG under any name, so that nothing is lost.
        grey = random.integers(256, size=SIZE[::-1], dtype=np.uint8)
        Image.fromarray(grey).convert("RGB").save(image, "PNG")
        self.images.append(image)
        self.masks.append(mask)
        self.labels.append(labels.astype(np.uint8))
        Image.fromarray(self.ids(-1)).save(mask)

    def ids(self, index):
        return np.uint8([*self.layout.ids, *range(4, 256)])[self.labels[index]]

    def colours(self, index):
        table = [*self.layout.palette[:4], *[self.layout.void_colour] * 252]
        return np.uint8(table)[self.labels[index]]

    def check(self, *options):
        flags = ["--cfg-options", *options] if options else []
        return ["check_data", "mine.py", "--data-root", self.root, *flags]

    def train(self, work_dir, *options):
        return train("mine.py", self.root, work_dir, options=options, epochs=1)

    def read(self, cli, *options):
        """The pixels and labels of every task's images, once check_data has passed them."""
        cli(*self.check(*options))
        experiment = Experiment(load_config("mine.py", options, data_root=str(self.root)))
        catalog = experiment.catalog
        return [
            (sample["inputs"].numpy().tobytes(), sample["data_samples"].gt_sem_seg.data.tolist())
            for task in make_plan(experiment).tasks
            for sample in catalog.dataset(
                task.train + task.held_out, catalog.val_pipeline, task.outputs(training=False)
            )
        ]


def with_palette(indices, colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


def reindexed(pixels):
    """As a PNG optimiser leaves it: the used colours alone, in an order of its own."""
    colours, indices = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    return with_palette((len(colours) - 1 - indices).reshape(pixels.shape[:2]), colours[::-1])


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags
