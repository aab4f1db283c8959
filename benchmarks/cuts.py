"""Lays the benchmarks' images out anew, as links: for tuning, and CamVid's drives in stretches."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vdfd_seg.datasets.camvid import DRIVES
from vdfd_seg.files import replacing

STRETCH = 35  # training frames, which makes 16 stretches


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target.resolve())


def link_frames(source: Path, out: Path, part: str, domain: str, frames: Iterable[Path]) -> None:
    for frame in frames:
        mask = source / "ann_dir" / frame.relative_to(source / "img_dir").with_suffix(".png")
        link(out / "img_dir" / part / domain / frame.name, frame)
        link(out / "ann_dir" / part / domain / mask.name, mask)


def frames_of(source: Path, part: str, drive: str) -> np.ndarray:
    return np.array(sorted((source / "img_dir" / part / drive).iterdir()))


def cut_camvid(source: Path, out: Path) -> None:
    """Two tenths of each drive's training frames become the validation part."""
    for drive in DRIVES:
        frames = frames_of(source, "train", drive)
        is_held_out = np.isin(10 * np.arange(len(frames)) // len(frames), (4, 8))
        link_frames(source, out, "train", drive, frames[~is_held_out])
        link_frames(source, out, "val", drive, frames[is_held_out])


def stretch_camvid(source: Path, out: Path) -> None:
    """Each drive's training frames in consecutive stretches, and its evaluation frames alike."""
    done = 0
    for drive in DRIVES:
        count = round(len(frames_of(source, "train", drive)) / STRETCH)
        for part in ("train", "val"):
            stretches = np.array_split(frames_of(source, part, drive), count)
            for number, frames in enumerate(stretches, start=done + 1):
                link_frames(source, out, part, f"stretch{number:02}", frames)
        done += count


def cut_voc(source: Path, out: Path) -> None:
    """Every third of `voc-small`'s training images becomes the validation part."""
    for folder in ("JPEGImages", "SegmentationClass"):
        link(out / folder, source / folder)
    lists = Path("ImageSets/Segmentation")
    ids = [one for one in (source / lists / "train.txt").read_text().split() if one[:5] == "2007_"]
    (out / lists).mkdir(parents=True)
    (out / lists / "val.txt").write_text("\n".join(ids[::3]))
    (out / lists / "train.txt").write_text("\n".join(one for one in ids if one not in ids[::3]))


def lay_out(data: Path, out: Path) -> None:
    """`data` holds camvid/, VOCdevkit/ and cifar-100-python/."""
    if out.exists():
        return
    voc = data / "VOCdevkit/VOC2012"
    with replacing(out) as draft:
        link(draft / "camvid", data / "camvid")
        link(draft / "voc", voc)
        link(draft / "cifar", data / "cifar-100-python")
        cut_camvid(data / "camvid", draft / "camvid-cut")
        stretch_camvid(data / "camvid", draft / "stretches")
        cut_voc(voc, draft / "voc-cut")
