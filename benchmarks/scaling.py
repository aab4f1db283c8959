"""Time every command on a tiny network, and again with ten times the images, classes or tasks."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from inputs import blocks
from PIL import Image

from vdfd_seg.commands import main as command

USUAL = dict(images=40, classes=19, tasks=3)  # Images are those of a task.
CONFIG = """
_base_ = ["vdfd_seg::vdfd_plus/own-data.py"]
model = {model}
data_root, classes, view_size = "data", {classes}, 32
train_dataloader = val_dataloader = dict(num_workers=0, batch_size=8)
schedule = dict(first=dict(epochs=2), later=dict(epochs=2))
"""
TINY = dict(
    pretrained=None,
    backbone=dict(stem_channels=16, base_channels=16),
    decode_head=dict(in_channels=128, channels=32),
)


def write_site(root: str, site: int, *, images: int, classes: int) -> None:
    random = np.random.default_rng(site)
    for part, count in (("train", images), ("val", images // 4)):
        for index in range(count):
            pixels = Image.fromarray(random.integers(256, size=(32, 64, 3), dtype="u1"))
            for kind, picture in (
                ("img_dir", pixels),
                ("ann_dir", blocks(random, classes, (64, 32))),
            ):
                file = Path(root, kind, part, f"site{site}", f"{index}.png")
                file.parent.mkdir(parents=True, exist_ok=True)
                picture.save(file)


def time_commands(*, images: int, classes: int, tasks: int) -> dict[str, float]:
    for site in range(tasks + 1):
        write_site("data" if site < tasks else "new", site, images=images, classes=classes)
    Path("mine.py").write_text(CONFIG.format(model=TINY, classes=list(map(str, range(classes)))))
    last, seconds = f"run/task_{tasks}.pth", {}
    for line in (
        "check_data mine.py",
        "train mine.py --work-dir run",
        f"test mine.py {last}",
        "compare run --out report",
        f"extend {last} --data-root new --old-data data",
        f"predict {last} data/img_dir/val --out masks",
        f"export {last} --out plain",
        "adopt mine.py plain/model.pth",
    ):
        start = time.perf_counter()
        with redirect_stdout(StringIO()), redirect_stderr(errors := StringIO()):
            status = command(line.split())
        if status:
            sys.exit(errors.getvalue())
        seconds[line.split()[0]] = time.perf_counter() - start
    return seconds


def main() -> None:
    print(f"Seconds without the imports, on {torch.get_num_threads()} threads. Usual: {USUAL}")
    cases = {"warming up": USUAL, "usual": USUAL}
    cases |= {f"10x {key}": USUAL | {key: 10 * value} for key, value in USUAL.items()}
    for name, sizes in cases.items():
        os.chdir(folder := tempfile.mkdtemp())
        seconds = time_commands(**sizes)
        shutil.rmtree(folder)
        print(f"{name:12}", *(f"{key} {value:.2f}" for key, value in seconds.items()), sep="  ")


if __name__ == "__main__":
    main()
