"""A mask value means the class that its dataset declares, and misnumbered masks are rejected."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import classify, read_json, write_class_folders
from PIL import Image
from trees import Tree, with_palette

from vdfd_seg.datasets import MaskCatalog, check_files

METAINFO = dict(classes=["background", "crop", "weed", "stone"])
HOLD_IDS = "train_dataloader.dataset.masks.hold=ids"
REDUCE_ZERO_LABEL = [f"{s}_dataloader.dataset.reduce_zero_label=True" for s in ("train", "val")]
ROTATED_VALUES = [0, 2, 3, 1]
ROTATED_CSV = "Pixel Value, Class\n0, background\n1, stone\n2, crop\n3, weed\n"
LABELMAP = """# label:color_rgb:parts:actions
background:0,0,0::
stone:1,2,3::
crop:250,50,83::
weed:9,80,9::
"""
LABELMAP_COLORS = [(0, 0, 0), (250, 50, 83), (9, 80, 9), (1, 2, 3)]


@pytest.fixture
def tree(cli):
    return Tree("FolderDataset", metainfo=METAINFO)


def write_masks(tree, values, indices=slice(None)):
    """Save class id `i` as `values[i]` in the masks that `indices` selects."""
    table = np.uint8([*values, *[np.full_like(values[0], 255)] * (256 - len(values))])
    for path, labels in zip(tree.masks[indices], tree.labels[indices], strict=True):
        Image.fromarray(table[labels]).save(path)


@pytest.mark.parametrize(
    ("relative_path", "content", "values"),
    [
        ("_classes.csv", ROTATED_CSV, ROTATED_VALUES),
        (
            "ann_dir/_classes.csv",
            '\ufeff0;Background\r\n7;"crop"\r\n8;WEED\r\n9;stone\r\n10;unused\r\n',
            [0, 7, 8, 9],
        ),
        ("classes.txt", "background\nstone\n\ncrop\nweed\n", ROTATED_VALUES),
        ("classes.txt", "3: weed\n0: background\n1: stone\n2: crop\n", ROTATED_VALUES),
        ("class_names.txt", "_background_\nstone\ncrop\nweed\n", ROTATED_VALUES),
        ("labelmap.txt", LABELMAP, ROTATED_VALUES),
        ("labelmap.txt", LABELMAP, LABELMAP_COLORS),
    ],
)
def test_declared_classes_are_matched_by_name(cli, tree, relative_path, content, values):
    expected = tree.read(cli)
    write_masks(tree, values)
    (tree.root / relative_path).write_text(content, encoding="utf-8")
    assert tree.read(cli) == expected


def test_class_file_of_a_domain_applies_only_to_its_masks(cli, tree):
    expected = tree.read(cli)
    colors = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), *[(9, 9, i) for i in range(252)]]
    write_masks(tree, ROTATED_VALUES, slice(1, None, 2))
    for path in tree.masks:
        with_palette(np.array(Image.open(path)), colors).save(path)
    for path in tree.masks[1::2]:
        path.with_name("_classes.csv").write_text(ROTATED_CSV)
    assert tree.read(cli) == expected


@pytest.mark.parametrize("first_line", ["", "unlabeled\n"])
def test_class_list_counts_from_one_with_reduce_zero_label(cli, first_line):
    tree = Tree("FolderDataset")
    expected = tree.read(cli)
    write_masks(tree, [4, 1, 2, 3])
    (tree.root / "classes.txt").write_text(f"{first_line}crop\nweed\nstone\nsoil\n")
    assert tree.read(cli, *REDUCE_ZERO_LABEL) == expected


@pytest.mark.parametrize(
    ("relative_path", "content", "message"),
    [
        ("_classes.csv", ROTATED_CSV.replace("stone", "rock"), "declares as rock"),
        ("_classes.csv", ROTATED_CSV.replace("background", "unlabeled"), "declares as unlabeled"),
        ("_classes.csv", ROTATED_CSV.replace("3, weed", ""), "label 3, which data/_classes.csv"),
        ("_classes.csv", ROTATED_CSV + "1, crop", "the value 1 to both stone and crop"),
        ("_classes.csv", ROTATED_CSV + "crop", "has the row 'crop'"),
        ("_classes.csv", ROTATED_CSV + "256, rock", "declares the value 256"),
        ("_classes.csv", "", "declares no class"),
        ("labelmap.txt", LABELMAP + "rock:1;2;3", "has the line 'rock:1;2;3'"),
        ("classes.txt", "crop\nweed\nstone\n", "does not list the class background"),
        ("ann_dir/train/_classes.csv", ROTATED_CSV, "does not apply to data/ann_dir/val"),
    ],
)
def test_ambiguous_class_file_is_rejected(cli, tree, relative_path, content, message):
    (tree.root / relative_path).write_text(content)
    assert message in cli.error(*tree.check())


def test_color_of_a_class_that_the_run_lacks_is_rejected(cli, tree):
    write_masks(tree, LABELMAP_COLORS)
    (tree.root / "labelmap.txt").write_text(LABELMAP.replace("stone", "rock"))
    assert "(1, 2, 3), which data/labelmap.txt declares as rock" in cli.error(*tree.check())


@pytest.mark.parametrize(
    ("export_name", "image_directory", "mask_directory"),
    [("roboflow-masks", "train", "train"), ("cvat-mask", "JPEGImages", "SegmentationClass")],
)
def test_real_exports_have_the_expected_pixel_counts(
    shared, export_name, image_directory, mask_directory
):
    directory = shared / "data/exports" / export_name
    expected = json.loads((directory / "expected.json").read_text())
    classes = ["background", "unused", *reversed(expected["classes"])]
    dataset = dict(
        type="FolderDataset",
        metainfo=dict(classes=classes),
        data_prefix=dict(img_path=image_directory, seg_map_path=mask_directory),
        pipeline=[dict(type=f"mmseg.{name}") for name in ("LoadImageFromFile", "LoadMask")],
    )
    catalog = MaskCatalog(directory / "export", dataset, dataset)
    check_files(catalog, catalog.train)
    assert len(catalog.train) >= 3
    for sample_id, entry in catalog.train.items():
        counts = np.bincount(catalog.train_pipeline(dict(entry.info))["gt_seg_map"].ravel())
        actual = {classes[label]: count for label, count in enumerate(counts) if label and count}
        assert actual == expected["pixels"][Path(sample_id).name]


@pytest.mark.parametrize(
    ("train_values", "val_values", "message"),
    [
        ([0, 0, 0, 0], [0, 1, 2, 3], "only 0 (background), so there is no other class"),
        ([1, 2, 3, 3], [1, 2, 3, 3], "never 0 (background)"),
        ([0, 1, 1, 1], [0, 2, 2, 2], "the evaluation masks contain 2 (weed)"),
    ],
)
def test_misnumbered_masks_are_rejected_unless_confirmed(
    cli, tree, train_values, val_values, message
):
    for path, labels in zip(tree.masks, tree.labels, strict=True):
        values = train_values if "train" in path.parts else val_values
        Image.fromarray(np.uint8(values)[labels % 255]).save(path)
    assert message in cli.error(*tree.check())
    assert "usable" in cli(*tree.check(HOLD_IDS))


def test_class_without_training_pixels_is_logged(cli, tree):
    message = "No training mask contains these classes: 2 (weed)."
    assert "No training mask" not in cli.attempt(*tree.check()).err
    write_masks(tree, [0, 1, 0, 3], slice(12))
    assert message in cli.attempt(*tree.check()).err
    assert message in cli(*tree.train("run"))
    assert message in Path("run/train.log").read_text()


def test_one_mask_of_0_and_255_is_rejected_if_no_other_mask_has_void(cli, tree):
    for path, labels in zip(tree.masks, tree.labels, strict=True):
        Image.fromarray(labels % 2).save(path)
    Image.fromarray(tree.labels[0] % 2 * 255).save(tree.masks[0])
    assert f"{tree.masks[0]} holds only 0 and 255" in cli.error(*tree.check())


def test_conflicting_palettes_are_accepted_if_the_ids_are_confirmed(cli, tree):
    expected = tree.read(cli)
    colors = np.random.default_rng(0).integers(256, size=(256, 3))
    for index in (0, 1):
        with_palette(tree.labels[index], np.roll(colors, index, axis=0)).save(tree.masks[index])
    assert f"is crop in {tree.masks[0]} and weed in {tree.masks[1]}" in cli.error(*tree.check())
    assert tree.read(cli, HOLD_IDS) == expected


@pytest.mark.parametrize(
    ("split", "classes", "message"),
    [
        ("train", "[background,crop,crop,stone]", "two classes named crop"),
        ("val", "[background,weed,crop,stone]", "gives weed the id 1"),
    ],
)
def test_inconsistent_metainfo_classes_are_rejected(cli, tree, split, classes, message):
    option = f"{split}_dataloader.dataset.metainfo.classes={classes}"
    assert message in cli.error(*tree.check(option))


def test_label_id_reader_rejects_train_id_masks(cli):
    option = "train_dataloader.dataset.seg_map_suffix=_gtFine_labelTrainIds.png"
    assert "reads labelIds" in cli.error(*Tree("CityscapesLabelIds").check(option))


def test_numeric_directory_names_are_class_names(cli):
    root = write_class_folders(Path("digits"))
    for letter, name in zip("abcdef", ["007", "1", "10", "2", "1e3", "x y"], strict=True):
        for split in ("train", "val"):
            (root / split / letter).rename(root / split / name)

    def make_command(order):
        options = ["scenario.split=None", f"scenario.order={order}"]
        return classify("finetune", root, "run", options=options, epochs=1)

    assert "the id of the class '10' and also the name '2'" in cli.error(*make_command("[[1,2]]"))
    cli(*make_command("[[007,10,'2',1e3,x y]]"))
    assert read_json("run/results.json")["classes"] == ["007", "10", "2", "1e3", "x y"]
