import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import own_config, read_checkpoint, read_json, write_folder
from mmseg.apis import inference_model, init_model
from PIL import Image

from vdfd_seg.datasets import read_image
from vdfd_seg.deploy import PlainModel
from vdfd_seg.engine import Checkpoint, Experiment, load_config
from vdfd_seg.models.pixel_classes import best_classes


@pytest.fixture
def predict(own_run, cli):
    shutil.copytree(own_run / "north", "north")
    return ["predict", own_run / "run/task_1.pth"]


def mask(path):
    return np.array(Image.open(path))


def test_the_predicted_masks_are_those_that_training_scored(cli, predict, own_run):
    cli(*predict, "north/img_dir", "--out", "out")
    ours, truth = (
        np.stack([mask(f"{folder}/val/{index}.png") for index in range(4)])
        for folder in ("out/masks", "north/ann_dir")
    )
    ious = [
        ((ours == c) & (truth == c)).sum() / ((ours == c) | (truth == c)).sum() for c in range(3)
    ]
    assert 100 * np.mean(ious) == pytest.approx(
        read_json(own_run / "run/results.json")["final"], abs=1
    )
    assert Image.open("out/overlays/train/11.jpg").size == (48, 32)
    legend = read_json("out/masks/legend.json")
    assert legend["classes"] == ["background", "red", "green"]
    assert Image.open("out/masks/val/0.png").getpalette()[3:6] == legend["palette"][1]


def test_a_photo_is_predicted_upright_at_its_own_size(cli, predict):
    image = Image.open("north/img_dir/val/0.png").resize((192, 128))
    image.save("upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("é turned.PNG", exif=exif)
    cli(*predict, "upright.png", "é turned.PNG", "--out", "out")
    assert mask("out/masks/upright.png").shape == (128, 192)
    assert np.array_equal(mask("out/masks/upright.png"), mask("out/masks/é turned.png"))


def test_windows_cover_a_large_image_without_seams(cli, predict, monkeypatch):
    tiled, truth = (
        np.tile(mask(f"north/{kind}/val/0.png"), (9, 7, 1)[:dims])
        for kind, dims in (("img_dir", 3), ("ann_dir", 2))
    )
    Image.fromarray(tiled).save("large.png")
    run = [*predict, "large.png", "--scale", 1, "--out"]
    cli(*run, "whole")
    cli(*run, "windows", "--window", 128)
    whole, windows = mask("whole/masks/large.png"), mask("windows/masks/large.png")
    assert (windows == truth).mean() > (whole == truth).mean() - 0.03 > 0.6
    assert not np.array_equal(whole, windows)

    for name, value in dict(LARGEST_WHOLE=200**2, DEFAULT_WINDOW=128).items():
        monkeypatch.setattr(f"vdfd_seg.deploy.inference.{name}", value)
    monkeypatch.setattr("vdfd_seg.models.pixel_classes.MOST_LOGITS", 1)
    cli(*run, "by-itself")
    assert np.array_equal(mask("by-itself/masks/large.png"), windows)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(61, 40), (5, 7), (1, 1)])
def test_strips_give_the_classes_of_one_interpolation(monkeypatch, align_corners, size):
    monkeypatch.setattr("vdfd_seg.models.pixel_classes.MOST_LOGITS", 4000)
    logits = torch.randn(7, 13, 19, generator=torch.Generator().manual_seed(0)).double()
    expected = F.interpolate(logits[None], size, mode="bilinear", align_corners=align_corners)
    assert best_classes(logits, size, align_corners).long().equal(expected[0].argmax(dim=0))


def test_predict_and_export_skip_a_class_id_that_is_not_learned_yet(cli):
    scenario = dict(mode="overlapped", order=[["green"], ["red"]])
    config = own_config("mine.py", method="finetune", scenario=scenario)
    data = ["--data-root", write_folder("data"), "--work-dir", "run"]
    cli("train", config, *data, "--until-task", 1)
    image = "data/img_dir/val/0.png"

    cli("predict", "run/task_1.pth", image, "--out", "out")
    cli("export", "run/task_1.pth", "--out", "plain")

    actual, labels = mask("out/masks/0.png"), mask("data/ann_dir/val/0.png")
    assert set(actual.flat) == {0, 2}
    assert (actual[labels == 2] == 2).mean() > 0.5
    exported = init_model("plain/config.py", "plain/model.pth", "cpu")
    assert list(exported.dataset_meta["classes"]) == ["background", "red", "green"]
    assert np.array_equal(inference_model(exported, image).pred_sem_seg.data[0], actual)


def test_only_predictions_are_replaced_and_bad_images_are_named(cli, predict):
    for _ in range(2):  # The second run must not take the first one's files for images.
        assert "of 4 images" in cli(*predict, "north/img_dir/val", "--out", "north/img_dir/val")
    shutil.copytree("north/ann_dir/train", "dataset/masks")
    assert "not a recorded output" in cli.error(*predict, "north/img_dir/train", "--out", "dataset")
    assert np.array_equal(mask("dataset/masks/0.png"), mask("north/ann_dir/train/0.png"))

    Path("dataset/masks/legend.json").write_text("mine")
    Image.open("north/img_dir/val/0.png").save("other.png")
    assert "not a recorded output" in cli.error(*predict, "other.png", "--out", "dataset")

    Path("north/img_dir/train/0.png").write_text("no image")
    error = cli.error(*predict, "north/img_dir/train", "--out", "out")
    assert "11 of 12 images are done" in error
    assert "0.png cannot be read" in error
    assert len(list(Path("out/masks").glob("*.png"))) == 11
    twins = [f"north/img_dir/{part}/1.png" for part in ("train", "val")]
    assert "would get the same mask" in cli.error(*predict, *twins, "--out", "out")
    assert "no file or folder" in cli.error(*predict, "nowhere", "--out", "out")


def test_an_export_holds_only_weights_and_replaces_only_an_export(cli, own_run):
    export = ["export", own_run / "run/task_1.pth", "--out"]
    for _ in range(2):
        cli(*export, "plain")
    stored = read_checkpoint("plain/model.pth")
    assert stored.keys() == {"state_dict", "meta"}
    assert stored["state_dict"].keys() == read_checkpoint(export[1])["state_dict"].keys()
    assert str(own_run) not in Path("plain/config.py").read_text()
    Path("config.py").write_text("mine = 1")
    assert "not a recorded output" in cli.error(*export, ".")


def test_rcils_folded_branches_give_the_same_logits(cli):
    for seed, domain in enumerate(["east", "west"]):
        write_folder("data", domain=domain, seed=seed)
    config = own_config("mine.py", method="rcil")
    cli("train", config, "--data-root", "data", "--work-dir", "run", "--epochs", 3, "--no-amp")
    checkpoint = Checkpoint.load(Path("run/task_2.pth"))
    trained = Experiment(load_config("run/resolved_config.py")).restore_model(checkpoint).eval()
    folded = PlainModel.of(checkpoint).network
    assert not any(".a." in key or ".b." in key for key in folded.state_dict())
    image = torch.from_numpy(read_image("data/img_dir/val/east/0.png")).permute(2, 0, 1)
    inputs = folded.data_preprocessor(dict(inputs=[image]))["inputs"]
    torch.testing.assert_close(folded(inputs), trained(inputs), atol=1e-4, rtol=1e-4)
