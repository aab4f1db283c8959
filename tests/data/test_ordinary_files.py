"""A file as people really save it gives what the clean one gives, or asks for one setting."""

import os
import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import classify, read_json, same_weights, shown_tasks, write_class_folders
from PIL import Image, ImageOps
from trees import LAYOUTS, OWN_CLASSES, Tree, exif, reindexed, with_palette

from vdfd_seg.datasets import read_image
from vdfd_seg.datasets.voc import PALETTE

MASKS = "train_dataloader.dataset.masks"
every_reader = pytest.mark.parametrize("reader", LAYOUTS)


def grey(ids):
    return np.dstack([ids] * 3)


def with_alpha(pixels, alpha):
    return Image.fromarray(
        np.dstack([pixels, np.broadcast_to(alpha, pixels.shape[:2])]).astype("u1")
    )


MASK_FORMS = [
    lambda ids, _: with_palette(ids, list(PALETTE)),
    lambda ids, _: with_palette(ids, np.random.default_rng(0).integers(256, size=768)),
    lambda ids, _: with_palette(ids, grey(np.arange(256) * 9 % 256)),
    lambda ids, _: Image.fromarray(ids).convert("P"),
    lambda ids, _: Image.fromarray(ids).convert("LA"),
    lambda ids, _: Image.fromarray(ids).convert("RGB"),
    lambda ids, _: Image.fromarray(ids).convert("RGBA"),
    lambda ids, _: Image.fromarray(ids.astype(np.uint16)),
    lambda ids, _: Image.fromarray(np.where(ids == 255, 65535, ids.astype(int)).astype(np.uint16)),
    lambda ids, _: Image.fromarray(ids.astype(np.uint16) * 257),
    lambda ids, _: grey(ids).astype(np.uint16),
    lambda ids, _: reindexed(grey(ids)),
    lambda _, colours: Image.fromarray(colours),
    lambda _, colours: colours[..., ::-1].astype(np.uint16) * 257,
    lambda _, colours: reindexed(colours),
    lambda ids, colours: with_alpha(
        np.where(grey(ids) == 255, 77 + np.arange(3), colours), 255 * (ids < 255)
    ),
]


def save_mask(mask, path):
    if isinstance(mask, np.ndarray):  # Pillow cannot write 16-bit colour.
        cv2.imencode(".png", mask)[1].tofile(path)
    else:
        mask.save(path)


def resave_images(images):
    """Each in another mode or orientation, and under another suffix."""
    forms = [
        (".PNG", lambda image, path: image.convert("L").save(path)),
        (".png", lambda image, path: image.convert("LA").save(path)),
        (".png", lambda image, path: image.convert("L").convert("P").save(path)),
        (".tif", lambda image, path: with_alpha(np.asarray(image), 99).save(path)),
        (".tiff", lambda image, path: image.convert("CMYK").save(path)),
        (".png", lambda image, path: save_mask(np.asarray(image).astype(np.uint16) * 257, path)),
        (".png", lambda i, path: Image.fromarray(np.uint16(i.convert("L")) * 257).save(path)),
        (".JPG", lambda image, path: image.save(path, "PNG")),
        (".jpeg", lambda image, path: image.save(path, "PNG")),
        (".png", lambda image, path: image.rotate(90, expand=True).save(path, exif=exif(6))),
        (".tif", lambda image, path: image.rotate(-90, expand=True).save(path, exif=exif(8))),
        (".webp", lambda image, path: image.save(path, lossless=True)),
    ]
    for path, (suffix, save) in zip(images, forms, strict=True):
        image = Image.open(path).copy()
        path.unlink()
        save(image, path.with_suffix(suffix))


def litter(root):
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        (folder / ".ipynb_checkpoints").mkdir()
        for name in (".DS_Store", "Thumbs.db", "._a.jpg", "._a_leftImg8bit.png", "._a.png"):
            (folder / name).write_bytes(b"?")
        (folder / ".ipynb_checkpoints/a.png").write_bytes(b"?")


def link_away(folder):
    """The folder becomes a link, and holds a link to itself."""
    elsewhere = Path("elsewhere").resolve()
    folder.rename(elsewhere)
    folder.symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(elsewhere)


def stamps(root):
    return {path: path.lstat().st_ctime_ns for path in [root, *root.rglob("*")]}


@every_reader
def test_ordinary_files_train_the_same_weights(cli, reader):
    tree = Tree(reader, "my dätä")
    clean = tree.read(cli)
    cli(*tree.train("clean"))

    for index, (path, form) in enumerate(zip(tree.masks, MASK_FORMS, strict=True)):
        save_mask(form(tree.ids(index), tree.colours(index)), path)
    resave_images(tree.images[:12])
    tree.masks[0].rename(tree.masks[0].with_suffix(".PNG"))
    tree.masks[1].rename(tree.masks[1].with_name(unicodedata.normalize("NFD", tree.masks[1].name)))
    litter(tree.root)
    link_away(tree.images[0].parent)
    for path in [*tree.root.rglob("*"), tree.root]:
        path.chmod(0o555)
    before = stamps(tree.root)

    assert tree.read(cli) == clean
    stock = [
        f"{part}_dataloader.dataset.pipeline.1.type=LoadAnnotations" for part in ("train", "val")
    ]
    cli(*tree.train("ordinary", *stock))
    assert same_weights("clean/task_2.pth", "ordinary/task_2.pth")
    assert read_json("clean/results.json")["matrix"] == read_json("ordinary/results.json")["matrix"]
    assert stamps(tree.root) == before  # Permissions do not stop root, so nothing may be written.


def test_ordinary_class_folders_train_the_same_weights(cli):
    root = write_class_folders(Path("my dätä"), classes="abcdeé")
    images = sorted(root.glob("train/a/*"))
    for path in images:
        Image.open(path).convert("L").convert("RGB").save(path)
    cli(*classify("finetune", root, "clean", epochs=1))

    resave_images(images)
    (root / "val/é").rename(root / "val" / unicodedata.normalize("NFD", "é"))
    litter(root)
    link_away(root / "train/b")

    cli(*classify("finetune", root, "ordinary", epochs=1))
    assert same_weights("clean/task_3.pth", "ordinary/task_3.pth")


def test_tiny_imagenet_lists_and_suffixes_as_saved_elsewhere(cli, shared):
    root, config = Path("tiny"), "vdfd/tinyimagenet_25-split"
    shutil.copytree(shared / "data/tiny-imagenet-200", root, copy_function=shutil.copyfile)
    clean = shown_tasks(cli, config, root)
    for path in (root / "wnids.txt", root / "val/val_annotations.txt"):
        path.write_text(path.read_text().replace("\n", " \r\n\r\n"), encoding="utf-8-sig")
    for path in root.rglob("*0.JPEG"):
        path.rename(path.with_suffix(".jpg"))
    litter(root)
    assert shown_tasks(cli, config, root) == clean


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_read_as_viewers_show_it(tmp_path, mode, orientation):
    path = tmp_path / "é x.JPG"
    pixels = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    Image.fromarray(pixels).convert(mode).save(path, exif=exif(orientation))
    shown = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    np.testing.assert_array_equal(read_image(path), shown[..., ::-1])


def test_real_photographs_keep_the_pixels_that_opencv_gives(shared):
    for path in sorted((shared / "data").rglob("*.[jJ][pP]*"))[::20]:
        np.testing.assert_array_equal(read_image(path), cv2.imread(os.fspath(path)))


@every_reader
def test_a_mask_on_the_stored_pixels_is_turned_with_its_image(cli, reader):
    tree = Tree(reader)
    clean = tree.read(cli)
    Image.open(tree.images[0]).rotate(90, expand=True).save(tree.images[0], "PNG", exif=exif(6))
    Image.open(tree.masks[0]).rotate(90, expand=True).save(tree.masks[0])
    assert tree.read(cli) == clean

    Image.open(tree.images[-1]).rotate(180).save(tree.images[-1], "PNG", exif=exif(3))
    assert f"{MASKS}.drawn_on" in cli.error(*tree.check())
    assert tree.read(cli, f"{MASKS}.drawn_on=upright") == clean
    Image.open(tree.masks[-1]).rotate(180).save(tree.masks[-1])
    assert tree.read(cli, f"{MASKS}.drawn_on=stored") == clean
    Image.open(tree.masks[-1]).copy().save(tree.masks[-1], exif=exif(3))
    assert tree.read(cli) == clean


def halves(left, right):
    return np.uint8([[left] * 16 + [right] * 16] * 16)


WALL, WHITE, BLACK = (120, 120, 120), (255, 255, 255), (0, 0, 0)
ONE_BIT = Image.fromarray(halves(0, 1) > 0)
SEE_THROUGH = Image.fromarray(halves((0, 0, 0, 0), (128, 0, 0, 255)))


@pytest.mark.parametrize(
    ("reader", "mask", "key", "meanings"),
    [
        (
            "ADE20KWithBackground",
            Image.fromarray(halves(WALL, BLACK)),
            "hold",
            dict(greys=(120, 0), colours=(1, 0)),
        ),
        (
            "CamVidDrives",
            Image.new("RGB", (32, 16)),
            "hold",
            dict(greys=(0, 0), colours=(255, 255)),
        ),
        ("PascalVOC", ONE_BIT, "hold", dict(ids=(0, 1), greys=(0, 255))),
        (
            "PascalVOC",
            with_palette(halves(0, 1), [BLACK, (0, 128, 0), (128, 0, 0)]),
            "hold",
            dict(ids=(0, 1), colours=(0, 2)),
        ),
        ("PascalVOC", SEE_THROUGH, "transparent", dict(void=(255, 1), opaque=(0, 1))),
    ],
)
def test_an_ambiguous_mask_asks_for_the_setting_that_decides(cli, reader, mask, key, meanings):
    tree = Tree(reader)
    for index, path in enumerate(tree.masks):  # Equal channels suit every setting.
        Image.fromarray(tree.ids(index)).convert("RGB").save(path)
    mask.save(tree.masks[0])
    error = cli.error(*tree.check())
    assert "1 fault" in error
    assert f"{MASKS}.{key}" in error
    for value, ids in meanings.items():
        assert value in error
        Image.fromarray(halves(*ids)).save(tree.masks[0])
        clean = tree.read(cli)
        mask.save(tree.masks[0])
        assert tree.read(cli, f"{MASKS}.{key}={value}") == clean


@pytest.mark.parametrize(
    "mask",
    [
        ONE_BIT,
        with_palette(halves(0, 1), [BLACK, WHITE]),
        Image.fromarray(halves(BLACK, WHITE)),
    ],
)
def test_black_and_white_are_the_two_classes_of_a_binary_dataset(cli, mask):
    tree = Tree("FolderDataset", metainfo=dict(classes=["a", "b"], palette=[BLACK, WHITE]))
    for path in tree.masks:
        Image.fromarray(halves(0, 1)).save(path)
    clean = tree.read(cli)
    for path in tree.masks:
        mask.save(path)
    assert tree.read(cli) == clean


def test_an_optimised_mask_keeps_its_transparent_void(cli):
    tree = Tree("CamVidDrives")
    Image.fromarray(halves(255, 3)).save(tree.masks[0])
    clean = tree.read(cli)
    with_palette(halves(0, 1), [BLACK, tree.layout.palette[3]]).save(tree.masks[0], transparency=0)
    assert tree.read(cli) == clean


def test_a_stray_colour_in_an_optimised_mask_does_not_turn_indices_into_ids(cli):
    tree = Tree("CamVidDrives")
    Image.fromarray(halves(0, 1)).save(tree.masks[0])
    clean = tree.read(cli)
    with_palette(halves(0, 1), [tree.layout.palette[3], (1, 2, 3)]).save(tree.masks[0])
    assert "the colour (1, 2, 3)" in cli.error(*tree.check())
    assert tree.read(cli, f"{MASKS}.hold=ids") == clean


def test_a_made_up_palette_reads_no_colours(cli):
    tree = Tree("FolderDataset", metainfo=dict(classes=OWN_CLASSES["classes"]))
    made_up = np.random.RandomState(42).randint(0, 255, size=(4, 3))  # as mmseg draws it
    Image.fromarray(halves(*made_up[:2])).save(tree.masks[0])
    assert "the dataset has no palette" in cli.error(*tree.check())


def test_colours_of_classes_that_are_left_out_are_void(cli):
    tree, subset = (
        Tree("CityscapesLabelIds"),
        "train_dataloader.dataset.metainfo.classes=[wall,road]",
    )
    clean = tree.read(cli, subset)
    assert {label for row in clean[0][1][0] for label in row} == {0, 1, 255}
    Image.fromarray(tree.colours(0)).save(tree.masks[0])
    assert tree.read(cli, subset) == clean


@every_reader
@pytest.mark.parametrize("batch", [5, 11, 16])
def test_small_tasks_last_batches_of_one_and_void_crops_are_learned(cli, reader, batch):
    tree = Tree(reader)
    for index in range(4):  # A single labelled corner, which most crops miss.
        mask = np.full((16, 32), 255, np.uint8)
        mask[0, :3] = tree.layout.ids[1:]
        Image.fromarray(mask).save(tree.masks[index])
    cli(*tree.train("run", f"train_dataloader.batch_size={batch}", "val_dataloader.batch_size=3"))
    results = read_json("run/results.json")
    assert np.isfinite(results["curve"]).tolist() == [True, True]
    assert sum(iou is not None for iou in results["per_class"][-1]) == 4


@pytest.mark.parametrize("batch", [23, 32])
def test_small_classification_tasks_are_learned(cli, folders, batch):
    options = [f"train_dataloader.batch_size={batch}", "val_dataloader.batch_size=11"]
    cli(*classify("finetune", folders, "run", options=options, epochs=1))
    assert np.isfinite(read_json("run/results.json")["curve"]).tolist() == [True] * 3
