"""Write the regression archive and the config digests with the installed release of vdfd-seg.

    PYTHONPATH=tests OMP_NUM_THREADS=1 python tests/regression/write_fixtures.py

Format 1 was written by commit 72776a2, on Python 3.11 with torch 2.13. A released format's fixtures
are never written again: a later format gets files of its own.
"""

import os
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from config_digests import compute_config_digest
from helpers import read_checkpoint, write_cities, write_class_folders, write_folder
from released_runs import (
    ARCHIVE,
    CONFIG_DIGESTS,
    EXTENDED_RUNS,
    METHODS_BY_SCENARIO,
    PREDICTION_INPUTS,
    REMAINING_ITERATION_COUNT,
    SEGMENTATION_RUNS,
    TRAINED_RUNS,
    extend_run,
    list_checkpoints,
    train_run,
)
from run_configs import build_config

import vdfd_seg
from vdfd_seg.commands import main as run_command
from vdfd_seg.compat import SHIPPED_CONFIGS
from vdfd_seg.files import write_json


def write_datasets():
    for seed, domain in enumerate(["north", "south"]):
        write_folder("data/domains", domain=domain, seed=seed, counts=(12, 2))
    write_folder("data/classes", seed=2)
    write_folder("data/new_site", seed=3, counts=(8, 2))
    write_folder("data/new_class", shown=(1, 2, 3), seed=4, counts=(8, 2))
    write_cities(Path("data/cityscapes"), ["aachen"], count=15)
    write_cities(Path("data/cityscapes"), ["frankfurt"], count=10, part="val")
    write_class_folders(Path("data/class_folders"), classes="abcd", counts=(12, 4))


def write_trained_run(name):
    config = Path(f"configs/{name}.py")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text("".join(f"{key} = {value!r}\n" for key, value in build_config(name).items()))
    losses = train_run(name, f"finished/{name}")
    write_json(Path(f"expected/{name}/losses.json"), losses)
    train_run(name, f"interrupted/{name}", interrupt_after=len(losses) - REMAINING_ITERATION_COUNT)


def write_extended_and_adopted_runs():
    vdfd_seg.extend(
        "finished/domains/vdfd_plus/task_2.pth",
        "data/new_class",
        new_classes=["blue"],
        old_data="data/domains",
        work_dir="finished/extended/vdfd_plus",
    )
    weights = read_checkpoint("finished/mmseg_config/vdfd/task_1.pth")["state_dict"]
    torch.save({"state_dict": weights}, "../weights.pth")
    vdfd_seg.adopt(
        "configs/mmseg_config/vdfd.py",
        "../weights.pth",
        work_dir="finished/adopted/vdfd",
    )


def write_expected_outputs():
    for name in SEGMENTATION_RUNS:
        checkpoint = list_checkpoints(f"finished/{name}")[-1]
        vdfd_seg.predict(checkpoint, PREDICTION_INPUTS, f"expected/{name}")
        shutil.rmtree(f"expected/{name}/overlays")
    for name in EXTENDED_RUNS:
        losses = extend_run(name, f"../extended/{name}")
        write_json(Path(f"expected/{name}/extension_losses.json"), losses)
        shutil.copy(f"../extended/{name}/results.json", f"expected/{name}/extension_results.json")
    for scenario, methods in METHODS_BY_SCENARIO.items():
        runs = [f"finished/{scenario}/{method}" for method in methods]
        assert run_command(["compare", *runs, "--out", f"../compared/{scenario}"]) == 0
        shutil.copy(f"../compared/{scenario}/table.csv", f"expected/{scenario}/table.csv")


def write_archive():
    def remove_owner(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for directory in sorted(Path().iterdir()):
            archive.add(directory, filter=remove_owner)


def main():
    # In format 1's release, oneDNN corrupts memory on networks this narrow: see `compat.py`.
    torch.backends.mkldnn.enabled = False
    files = sorted(SHIPPED_CONFIGS.glob("*/*.py"))
    names = [f"{file.parent.name}/{file.stem}" for file in files]
    write_json(CONFIG_DIGESTS, {name: compute_config_digest(name) for name in names})
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_CACHE_HOME"] = temporary_directory
        root = Path(temporary_directory, "archive")
        root.mkdir()
        with chdir(root):
            write_datasets()
            for name in TRAINED_RUNS:
                write_trained_run(name)
            write_extended_and_adopted_runs()
            write_expected_outputs()
            write_archive()


if __name__ == "__main__":
    main()
