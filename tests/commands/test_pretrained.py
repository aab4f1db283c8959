from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import VDFD, read_checkpoint, read_json, train
from torch.utils.serialization import config as serialization_config

from vdfd_seg.api import experiment_of
from vdfd_seg.engine import load_config


@pytest.fixture
def imagenet_weights(cities):
    """Random weights for the demo's backbone, with a classifier as ImageNet's have."""
    model = experiment_of(load_config(VDFD, data_root=str(cities))).build_model()
    weights = {
        name: torch.rand(value.shape)
        for name, value in model.backbone.state_dict().items()
        if "num_batches" not in name
    }
    return {**weights, "fc.weight": torch.zeros(1000, 128)}


def frozen_run(cities, source):
    options = [f"model.pretrained={source}", "model.backbone.frozen_stages=1"]
    return train(VDFD, cities, "run", "--until-task", 2, options=options)


@pytest.mark.parametrize("file", ["my weights.safetensors", "plain.pth", "whole_model.pth"])
def test_a_backbone_loads_from_a_file_once(cli, cities, imagenet_weights, file):
    if file.endswith(".safetensors"):
        safetensors.torch.save_file(imagenet_weights, file)
    elif file == "plain.pth":
        torch.save(imagenet_weights, file)
    else:
        del imagenet_weights["fc.weight"]
        nested = {f"backbone.{name}": value for name, value in imagenet_weights.items()}
        torch.save({"state_dict": {**nested, "head.fc.weight": torch.zeros(1)}}, file)

    cli(*frozen_run(cities, file))

    learned = read_checkpoint("run/task_2.pth")["state_dict"]
    for name in ("conv1.weight", "layer1.1.bn2.running_var"):
        assert learned[f"backbone.{name}"].equal(imagenet_weights[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("layer4.1.conv2.weight"), "layer4.1.conv2.weight is missing"),
        (lambda w: w.update({"layer1.2.conv1.weight": torch.ones(1)}), "has no place"),
        (lambda w: w.update({"conv1.weight": torch.ones(64, 3, 7, 7)}), "not [16, 3, 7, 7]"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(cli, cities, imagenet_weights, change, message):
    change(imagenet_weights)
    torch.save(imagenet_weights, "other.pth")
    error = cli.error(*frozen_run(cities, "other.pth"))
    assert "do not fit the backbone" in error
    assert message in error


def test_weights_that_cannot_be_found_are_an_error(cli, cities):
    assert "There is no file none.pth" in cli.error(*frozen_run(cities, "none.pth"))
    assert "model.pretrained=FILE" in cli.error(*frozen_run(cities, "not/a/hub/name"))


def test_real_drives_are_learned_from_hub_weights(cli, shared):
    """This one downloads ResNet-18, so it runs only where the real data is."""
    from huggingface_hub import hf_hub_download

    options = ["scenario.order=[0006R0,0001TP]", "model.backbone.frozen_stages=0"]
    options += ["train_dataloader.dataset.pipeline.2.size=96", "train_dataloader.batch_size=8"]
    options += ["val_dataloader.dataset.pipeline.1.scale=(128,96)"]
    cli(*train("vdfd/camvid_1-1", shared / "data/camvid", "run", options=options, epochs=4))

    hub = safetensors.torch.load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    stem = read_checkpoint("run/task_2.pth")["state_dict"]["backbone.conv1.weight"]
    assert stem.equal(hub["conv1.weight"])
    # Calling everything road scores about 3.
    assert read_json("run/results.json")["matrix"][0][0] > 15


@pytest.mark.parametrize("has_reference", [True, False])
def test_pretrained_accepts_a_hub_cache_directory(cli, cities, imagenet_weights, has_reference):
    snapshot = Path("models--timm--tiny/snapshots/abc123")
    snapshot.mkdir(parents=True)
    torch.save(imagenet_weights, "blob")
    (snapshot / "pytorch_model.bin").symlink_to(Path("blob").resolve())
    if has_reference:
        snapshot.with_name("000older").mkdir()
        Path("models--timm--tiny/refs").mkdir()
        Path("models--timm--tiny/refs/main").write_text("abc123")

    cli(*frozen_run(cities, "models--timm--tiny"))

    stem = read_checkpoint("run/task_2.pth")["state_dict"]["backbone.conv1.weight"]
    assert stem.equal(imagenet_weights["conv1.weight"])


def test_directory_without_weights_reports_the_expected_files(cli, cities):
    Path("snapshot").mkdir()
    assert "no model.safetensors or pytorch_model.bin" in cli.error(*frozen_run(cities, "snapshot"))
    Path("snapshot/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in cli.error(*frozen_run(cities, "snapshot"))


@pytest.mark.parametrize(
    "option",
    [
        "model.pretrained=bad.pth",
        "model.backbone.init_cfg={'type':'Pretrained','checkpoint':'bad.pth'}",
    ],
)
def test_weights_with_a_crc_mismatch_are_refused(cli, cities, imagenet_weights, option):
    torch.save(imagenet_weights, "bad.pth")
    values = imagenet_weights["conv1.weight"].numpy().tobytes()
    Path("bad.pth").write_bytes(Path("bad.pth").read_bytes().replace(values, bytes(len(values))))
    assert "fails the CRC check" in cli.error(*train(VDFD, cities, "run", options=[option]))


def test_weights_saved_without_checksums_are_loaded(cli, cities, imagenet_weights):
    with serialization_config.patch({"save.compute_crc32": False}):
        torch.save(imagenet_weights, "unchecked.pth")
    cli(*frozen_run(cities, "unchecked.pth"))
    stem = read_checkpoint("run/task_2.pth")["state_dict"]["backbone.conv1.weight"]
    assert stem.equal(imagenet_weights["conv1.weight"])
