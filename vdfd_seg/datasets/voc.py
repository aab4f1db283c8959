"""Pascal VOC 2012's augmented training set, made from the downloads of VOC and SBD."""

import re
import shutil
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io.matlab import MatReadError, loadmat

from ..errors import UserError, bullet_list
from ..files import create_draft, is_directory, is_file, path_exists, remove_drafts, replacing

OFFICIAL_COUNT = 10_582
AUGMENTED_MASKS = "SegmentationClassAug"
AUGMENTED_LIST = "ImageSets/Segmentation/train_aug.txt"
# VOC deals the bits of a label out to red, green and blue in turn, brightest first.
PALETTE = bytes(
    sum(128 >> place for place, bit in enumerate(range(channel, 8, 3)) if label >> bit & 1)
    for label in range(256)
    for channel in range(3)
)
# What scipy and Pillow raise on a damaged file, depending on where the damage is.
READ_ERRORS = (LookupError, MatReadError, OSError, SyntaxError, TypeError, ValueError, zlib.error)


@dataclass(frozen=True)
class Download:
    """One of the two archives. `lists` and the pattern `files` are relative to `root`."""

    argument: str
    archive: str
    root: str
    lists: tuple[str, str]
    files: str

    def error(self, problem: str) -> UserError:
        return UserError(
            f"{problem}\nAs {self.argument}, give a complete download of {self.archive}, "
            "or the folder where it is unpacked."
        )


VOC = Download(
    argument="the first argument (VOC)",
    archive="VOCtrainval_11-May-2012.tar",
    root="VOCdevkit/VOC2012",
    lists=("ImageSets/Segmentation/train.txt", "ImageSets/Segmentation/val.txt"),
    files=r"JPEGImages/\w+\.jpg|SegmentationClass/\w+\.png|ImageSets/Segmentation/(train|val)\.txt",
)
# SBD's images are VOC's. Its demo, outside this root, has a cls/ and lists of its own.
SBD = Download(
    argument="the second argument (SBD)",
    archive="benchmark.tgz",
    root="benchmark_RELEASE/dataset",
    lists=("train.txt", "val.txt"),
    files=r"cls/\w+\.mat|(train|val)\.txt",
)


def prepare_voc(voc: Path, sbd: Path, out: Path | None) -> tuple[Path, int]:
    """Return the data root and the size of train_aug. An unpacked VOC is extended in place."""
    for download, source in ((VOC, voc), (SBD, sbd)):
        if not path_exists(source):
            raise download.error(f"{source} does not exist.")
    if is_directory(voc):
        root = _find_root(VOC, voc)
        _check_extensible(root, out)
        for directory in (root, (root / AUGMENTED_LIST).parent):
            remove_drafts(directory)
        return root, _augment(root, voc, sbd)
    root = (out or Path("data")) / VOC.root
    if path_exists(root) and any(root.iterdir()):
        raise UserError(
            f"{root} is not empty. Give that folder instead of {voc}, or give --out a new folder."
        )
    remove_drafts(root.resolve().parent)
    with replacing(root.resolve()) as draft:
        return root, _augment(_unpack(VOC, voc, draft), voc, sbd)


def _check_extensible(root: Path, out: Path | None) -> None:
    if out and (out / VOC.root).resolve() != root.resolve():
        raise UserError(
            f"An unpacked VOC is extended where it is, in {root}. "
            f"Leave out --out, or give {VOC.archive} to make a copy in {out}."
        )
    if taken := [name for name in (AUGMENTED_MASKS, AUGMENTED_LIST) if path_exists(root / name)]:
        raise UserError(
            f"{root} already has {' and '.join(taken)}. Use what is there, or move it away first."
        )


def _find_root(download: Download, folder: Path) -> Path:
    """Accept the folder that the archive was unpacked in, its root, and any level between."""
    parts = download.root.split("/")
    for start in range(len(parts) + 1):
        root = folder.joinpath(*parts[start:])
        if _has_lists(download, root):
            return root
    raise _wrong_download(download, folder)


def _unpack(download: Download, archive: Path, root: Path) -> Path:
    # Only regular files whose whole name is expected are written, so none lands outside `root`.
    wanted = re.compile(rf"(\./)?{download.root}/(?P<name>{download.files})")
    try:
        with tarfile.open(archive, "r|*") as members:
            for member in members:
                if member.isfile() and (match := wanted.fullmatch(member.name)):
                    _extract(members, member, root / match["name"])
    except tarfile.TarError as error:
        raise download.error(f"{archive} is cut short or is no tar archive: {error}.") from error
    if not _has_lists(download, root):
        raise _wrong_download(download, archive)
    return root


def _extract(members: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    content = members.extractfile(member)
    assert content is not None
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)


def _has_lists(download: Download, root: Path) -> bool:
    return all(is_file(root / name) for name in download.lists)


def _wrong_download(download: Download, source: Path) -> UserError:
    train, val = download.lists
    return download.error(
        f"{source} lacks {download.root}/{train} or {Path(val).name}: "
        "it is another dataset or incomplete, or the arguments are swapped."
    )


def _augment(root: Path, voc: Path, sbd: Path) -> int:
    """Write the two additions to `root`. `voc` and `sbd` are the paths that the user gave."""
    # Unpacked beside the result, because the system's temporary folder is often small.
    with create_draft(root / "SBD") as scratch:
        sbd_root = _find_root(SBD, sbd) if is_directory(sbd) else _unpack(SBD, sbd, scratch)
        train, val = _read_ids(VOC, root)
        # Where both have a mask, VOC's is used: it is finer, and marks the borders as void.
        from_voc = train - val
        from_sbd = set.union(*_read_ids(SBD, sbd_root)) - train - val
        voc_masks, sbd_masks = root / "SegmentationClass", sbd_root / "cls"
        _require(VOC, voc, root / "JPEGImages", ".jpg", train | val | from_sbd)
        _require(VOC, voc, voc_masks, ".png", train | val)
        _require(SBD, sbd, sbd_masks, ".mat", from_sbd)
        # The list appears last, so its presence means that the masks are complete.
        with replacing(root / AUGMENTED_LIST) as ids, replacing(root / AUGMENTED_MASKS) as masks:
            masks.mkdir()
            for name in from_voc:
                _convert(VOC, voc, voc_masks / f"{name}.png", masks)
            for name in from_sbd:
                _convert(SBD, sbd, sbd_masks / f"{name}.mat", masks)
            ids.write_text("".join(f"{name}\n" for name in sorted(from_voc | from_sbd)))
    return len(from_voc | from_sbd)


def _read_ids(download: Download, root: Path) -> list[set[str]]:
    return [set((root / name).read_text(errors="replace").split()) for name in download.lists]


def _require(download: Download, source: Path, folder: Path, suffix: str, ids: set[str]) -> None:
    """Catches a tar cut between two files, which reads as whole, and ids that are paths."""
    if missing := sorted(ids - {file.stem for file in folder.glob(f"*{suffix}")}):
        names = bullet_list((f"{folder.name}/{name}{suffix}" for name in missing), limit=3)
        raise download.error(f"{source} is incomplete. It lacks:\n{names}")


def _convert(download: Download, source: Path, file: Path, masks: Path) -> None:
    try:
        mask = Image.fromarray(_read_labels(file).astype(np.uint8))
        mask.putpalette(PALETTE)
    except PermissionError:
        raise
    except READ_ERRORS as error:
        name = f"{file.parent.name}/{file.name}"
        raise download.error(f"{name} in {source} is not a mask of class ids: {error}.") from error
    mask.save(masks / f"{file.stem}.png")


def _read_labels(file: Path) -> np.ndarray:
    if file.suffix == ".mat":
        return loadmat(file)["GTcls"]["Segmentation"][0, 0]
    with Image.open(file) as mask:
        return np.asarray(mask)
