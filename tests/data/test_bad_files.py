"""Every fault of the data is named before training, in one message."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import classify, train
from PIL import Image, ImageFile
from trees import LAYOUTS, Tree

from vdfd_seg.datasets import MAX_PIXELS, check_files, read_image
from vdfd_seg.engine import Experiment, load_config
from vdfd_seg.errors import UserError

every_reader = pytest.mark.parametrize("reader", LAYOUTS)


def jpeg(grey_rows=0):
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    pixels[64 - grey_rows :] = 128
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def write_huge(path, side=9000):
    """Only a header, so that decoding it would give another message."""
    path.write_bytes(f"P5 {side} {side} 255\n".encode())


@every_reader
def test_faults_of_files_and_of_the_scenario_come_in_one_message(cli, reader):
    tree = Tree(reader)
    images, masks = tree.images, tree.masks
    masks[0].unlink()
    images[1].unlink()
    images[2].write_bytes(images[2].read_bytes()[:200])
    masks[2].write_bytes(b"")
    images[3].write_bytes(jpeg()[:1500] + b"\xff\xd9")
    Image.new("L", (16, 8)).save(masks[4])
    Image.new("L", (32, 16), 200).save(masks[5])
    Image.new("I;16", (32, 16), 263).save(masks[6])
    Image.new("RGB", (32, 16), (1, 2, 3)).save(masks[7])
    write_huge(images[8])
    shutil.copy(images[9], images[9].with_suffix(".bmp"))
    Image.open(images[10]).save(images[-1], "BMP")
    Image.open(masks[11]).copy().save(masks[11], "JPEG")
    expected = [
        f"{masks[0]} is missing",
        f"{images[1]} is missing",
        *(f"{path} cannot be read" for path in (images[2], masks[2], images[3])),
        f"{images[4]} is 32x16, but its mask is 16x8",
        f"{masks[5]} holds the label 200",
        f"{masks[6]} holds the label 263",
        f"{masks[7]} holds the colour (1, 2, 3)",
        f"{images[8]} has more than the limit of 80,000,000 pixels",
        f"{images[9]} have the same name",
        f"{images[-1]} is scored, and is the same image as {images[10]}",
        f"{masks[11]} is a JPEG-compressed file",
    ]
    first = "north" if tree.layout.has_domains else "1"
    scenario = [f"scenario.order=[{first},paris]", "scenario.split=3-1"]

    for options, more in (([], []), (scenario, ["paris", "split 3-1 does not fit 2"])):
        error = cli.error(*tree.check(*options))
        assert error == cli.error(*tree.train("run", *options))
        assert f"{len(expected + more)} faults" in error
        assert [text for text in expected + more if text not in error] == []
    assert not list(Path().glob("run/*.pth"))


def test_faults_of_class_folders_come_in_one_message(cli, folders):
    (folders / "train/a/0.png").write_bytes(jpeg()[:1500])
    write_huge(folders / "val/b/0.png")
    (folders / "val/c/link.png").symlink_to(folders / "train/d/3.png")
    (folders / "train/e/gone.png").symlink_to("nowhere")
    shutil.rmtree(folders / "val/f")
    error = cli.error(*classify("finetune", folders, "run", options=["scenario.split=4-4"]))
    for text in (
        "6 faults",
        "a/0.png cannot be read",
        "b/0.png has more than the limit",
        "c/link.png is scored, and is the same image",
        "e/gone.png is missing",
        "the class f has no evaluation image",
        "split 4-4 does not fit 6",
    ):
        assert text in error


def test_many_faults_of_one_kind_hide_no_other_and_all_can_be_listed(cli):
    tree = Tree("CamVidDrives")
    for mask in tree.masks[:-1]:
        mask.unlink()
    tree.images[-1].write_bytes(b"?")
    error = cli.error(*tree.train("run"))
    assert (error.count("is missing"), error.count("cannot be read")) == (5, 1)
    assert "check_data --all" in error
    assert cli.error(*tree.check(), "--all").count("is missing") == 15


@pytest.mark.parametrize("reader", [name for name in LAYOUTS if name != "CityscapesLabelIds"])
def test_masks_of_0_and_255_are_refused_unless_they_are_the_exception(cli, reader):
    tree = Tree(reader)
    binary = Image.fromarray(np.uint8([[0, 255] * 16] * 16))
    binary.save(tree.masks[0])
    binary.save(tree.masks[-1])
    assert "usable" in cli(*tree.check())
    for mask in tree.masks:
        binary.save(mask)
    assert cli.error(*tree.check(), "--all").count("holds only 0 and 255") == 16


def test_one_setting_reads_255_as_the_second_class(cli):
    tree = Tree("FolderDataset", metainfo=dict(classes=["soil", "crop"]))
    for mask, labels in zip(tree.masks, tree.labels, strict=True):
        Image.fromarray(labels % 2).save(mask)
    clean = tree.read(cli)
    for mask, labels in zip(tree.masks[1::2], tree.labels[1::2], strict=True):  # One domain's.
        Image.fromarray(labels % 2 * 255).save(mask)
    key = re.search(r"Set (\S+) to binary", cli.error(*tree.train("run")))[1]
    assert tree.read(cli, f"{key}=binary") == clean


def test_a_task_without_labelled_pixels_is_empty(cli):
    tree = Tree("CityscapesLabelIds")  # Its 0 is void too.
    for mask in tree.masks[1:12:2]:
        Image.fromarray(np.uint8([[0, 255] * 16] * 16)).save(mask)
    assert "task 2 (süd) has no labelled pixel in its training" in cli.error(*tree.check())


def test_every_empty_task_is_named(cli):
    tree = Tree("PascalVOC")
    error = cli.error(*tree.check("scenario.order=[1,2,cat,dog]"))
    assert re.findall(r"task \d \((\w+)\) has no training image", error) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "is empty"), ("é".encode("utf-16"), "is not UTF-8"), (b"Ids\n", "Ids.jpg is missing")],
)
def test_a_bad_list_is_named(cli, content, message):
    tree = Tree("PascalVOC")
    (tree.root / "val.txt").write_bytes(content)
    assert message in cli.error(*tree.check())


def test_a_copy_is_found_in_the_index_and_a_share_of_them_may_be_allowed(cli):
    tree = Tree("PascalVOC")
    cli(*tree.check())
    shutil.copy(tree.images[0], tree.images[-1])
    share = "train_dataloader.dataset.max_copies"
    assert share in cli.error(*tree.check(f"{share}=0.2"))
    allowed = cli.attempt(*tree.check(f"{share}=0.25"))
    assert allowed.status == 0
    assert "lets 1 copies pass" in allowed.err


def test_a_copy_among_the_held_out_fifth_is_found(cli, cities):
    first, *others = sorted(cities.glob("leftImg8bit/train/sunhaven/*"))
    for image in others:
        shutil.copy(first, image)
    assert cli.error(*train("vdfd/demo", cities, "run")).count("is the same image") == 2


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [int(MAX_PIXELS**0.5) + 1, 10_000, 100_000])
def test_an_image_past_the_limit_is_refused_undecoded(tmp_path, monkeypatch, side):
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    write_huge(tmp_path / "huge.png", side)
    with pytest.raises(UserError, match="more than the limit"):
        read_image(tmp_path / "huge.png")


def test_a_cut_jpeg_is_told_from_one_that_ends_in_grey(tmp_path):
    path = tmp_path / "photo.jpg"
    for whole in (jpeg(grey_rows=32), jpeg() + b"a phone's trailer"):
        path.write_bytes(whole)
        assert read_image(path).shape == (64, 64, 3)
    for cut in (jpeg()[:1500], jpeg()[:1500] + b"\xff\xd9", jpeg()[:1500] + bytes(2000)):
        path.write_bytes(cut)
        with pytest.raises(UserError, match="cannot be read"):
            read_image(path)


def test_a_second_check_of_one_catalog_opens_no_file(cli, cities, monkeypatch):
    catalog = Experiment(load_config("vdfd/demo", data_root=str(cities))).catalog
    check_files(catalog, catalog.train)
    opened = []
    for owner, name in ((Image, "open"), (Path, "open")):
        monkeypatch.setattr(owner, name, lambda *given, **_: opened.append(given))
    check_files(catalog, catalog.train)
    assert opened == []
