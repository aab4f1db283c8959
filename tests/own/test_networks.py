import importlib
import pickle
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Payload, read_checkpoint, read_json, write_folder
from mmengine.config import Config
from mmengine.runner import Runner
from mmseg.apis import inference_model, init_model
from PIL import Image
from stock import NETWORKS, stock_config

from vdfd_seg.engine import load_config

FROZEN = {"deeplabv3": "backbone.layer1.", "upernet-swin": "backbone.patch_embed."}
ODD_SIZES = [(1, 1), (70, 2), (23, 30), (50, 37)]
# Its input sides must be multiples of 4.
UNET = dict(
    pretrained=None,
    data_preprocessor=dict(size=(32, 32)),
    backbone=dict(
        _delete_=True,
        type="UNet",
        base_channels=4,
        num_stages=3,
        downsamples=(True, True),
        **dict.fromkeys(["strides", "enc_num_convs", "enc_dilations"], (1, 1, 1)),
        **dict.fromkeys(["dec_num_convs", "dec_dilations"], (1, 1)),
    ),
    decode_head=dict(_delete_=True, type="FCNHead", in_channels=4, channels=8),
    auxiliary_head=None,
)


@pytest.fixture
def sites(cli):
    for seed, domain in enumerate(["east", "west"]):
        write_folder("data", domain=domain, seed=seed, counts=(8, 2))
    return "data"


def weights(task, run="run"):
    return read_checkpoint(f"{run}/task_{task}.pth")["state_dict"]


@pytest.mark.parametrize("network", NETWORKS)
def test_a_stock_network_learns_two_sites_and_a_class_and_is_exported(cli, sites, network):
    out = cli("train", stock_config(network, sites, vdfd=True), "--work-dir", "run", "--epochs", 2)
    assert "vdfd.loss_drift" in out
    held = read_checkpoint("run/task_2.pth")["memory"]["vdfd"][1]
    assert held["right"].abs().sum() > 0
    assert {name.split(".")[0] for name in held["shapes"]} >= {"backbone", "decode_head"}

    new = ["--data-root", write_folder("new", (1, 3), seed=2), "--new-classes", "blue"]
    out = cli("extend", "run/task_2.pth", *new, "--work-dir", "more", "--epochs", 1)
    classifiers = [value for key, value in weights(3, "more").items() if "conv_seg.bias" in key]
    assert [len(bias) for bias in classifiers] == [4] * (1 if network == "segformer" else 2)
    assert ("aux.loss_ce" in out) == (network != "segformer")

    image = "new/img_dir/val/0.png"
    cli("predict", "more/task_3.pth", image, "--out", "out")
    cli("export", "more/task_3.pth", "--out", "plain")
    theirs = inference_model(init_model("plain/config.py", "plain/model.pth", "cpu"), image)
    assert np.array_equal(theirs.pred_sem_seg.data[0], Image.open("out/masks/0.png"))


@pytest.mark.parametrize(("network", "frozen"), FROZEN.items())
def test_frozen_stages_stay_and_are_not_remembered(cli, sites, network, frozen):
    flags = ["--epochs", 2, "--cfg-options", "model.backbone.frozen_stages=1"]
    cli("train", stock_config(network, sites, vdfd=True), "--work-dir", "run", *flags)
    first, second = weights(1), weights(2)
    assert {first[key].equal(second[key]) for key in first if key.startswith(frozen)} == {True}
    assert not first["decode_head.conv_seg.weight"].equal(second["decode_head.conv_seg.weight"])
    for memory in read_checkpoint("run/task_2.pth")["memory"]["vdfd"]:
        assert not any(name.startswith(frozen) for name in memory["shapes"])


def test_a_stock_schedule_keeps_its_shape(cli, sites):
    config = load_config(stock_config("segformer", sites))
    warm_up, decay = config.param_scheduler
    assert (warm_up.type, warm_up.shares) == ("LinearLR", [0, 1500 / 160_000])
    assert (decay.type, decay.shares) == ("PolyLR", [1500 / 160_000, 1])
    assert (config.schedule.first.lr, config.schedule.later.lr) == pytest.approx((6e-5, 6e-6))


@pytest.mark.parametrize(
    ("base", "name"),
    [
        ("ocrnet/ocrnet_hr18_4xb2-40k_cityscapes-512x1024.py", "FCNHead and OCRHead"),
        ("danet/danet_r50-d8_4xb2-40k_cityscapes-512x1024.py", "DAHead"),
        ("encnet/encnet_r50-d8_4xb2-40k_cityscapes-512x1024.py", "EncHead"),
        ("segmenter/segmenter_vit-t_mask_8xb1-160k_ade20k-512x512.py", "SegmenterMask"),
        ("stdc/stdc1_4xb12-80k_cityscapes-512x1024.py", "STDCHead"),
    ],
)
def test_a_head_that_cannot_be_supported_is_named(cli, sites, base, name):
    stock_config("pspnet", sites, _base_=[f"mmseg::{base}"], model={})
    error = cli.error("train", "stock.py")
    assert name in error
    assert "is not supported" in error


@pytest.fixture
def trained_by_mmseg(sites):
    """A checkpoint of MMSegmentation's own Runner, with its log buffers, and its score."""
    loop = dict(max_iters=30, val_interval=30)
    hooks = dict(checkpoint=dict(interval=30))
    config = Config.fromfile(stock_config("deeplabv3plus", sites, train_cfg=loop))
    config.merge_from_dict(dict(work_dir="theirs", default_hooks=hooks, randomness=dict(seed=0)))
    runner = Runner.from_cfg(config)
    runner.train()
    return "theirs/iter_30.pth", runner.message_hub.get_scalar("val/mIoU").current()


def test_a_model_of_mmsegmentation_is_adopted_as_it_is(cli, trained_by_mmseg):
    checkpoint, score = trained_by_mmseg
    with pytest.raises(pickle.UnpicklingError, match="HistoryBuffer"):
        read_checkpoint(checkpoint)
    cli("adopt", "stock.py", checkpoint, "--work-dir", "run", "--no-amp")
    assert read_json("run/results.json")["iterations"] == [0]
    theirs = torch.load(checkpoint, weights_only=False)["state_dict"]
    assert all(value.equal(theirs[key]) for key, value in weights(1).items())
    assert read_json("run/results.json")["final"] == pytest.approx(score, abs=0.01)

    new = ["--data-root", write_folder("new", seed=2), "--old-data", "data", "--epochs", 1]
    assert "vdfd.loss_drift" in cli("extend", "run/task_1.pth", *new, "--work-dir", "more")
    assert None not in read_json("more/results.json")["matrix"][-1]

    def error(path, *options):
        return cli.error("adopt", "stock.py", path, "--cfg-options", "seed=0", *options)

    torch.save({"state_dict": theirs, "meta": Payload()}, "code.pth")
    assert "holds Python objects" in error("code.pth")
    assert not Path("ran").exists()
    assert "does not fit the config's network" in error(checkpoint, "model.decode_head.channels=8")
    assert "has the classes background, red" in error(checkpoint, "classes=[a,b,c]")
    assert "Give it to extend" in error("run/task_1.pth")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as own:
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{own.server_port}"
        own.shutdown()


@pytest.mark.parametrize("network", FROZEN)
def test_a_backbones_own_loader_must_load_and_runs_no_code(cli, sites, server, network):
    run = ["train", stock_config(network, sites), "--until-task", 1, "--epochs", 1, "--work-dir"]
    cli(*run, "first")
    backbone = {
        k[9:]: 2 * v if v.is_floating_point() else v
        for k, v in weights(1, "first").items()
        if k.startswith("backbone.")
    }
    torch.save({"state_dict": backbone}, "good.pth")
    torch.save({"state_dict": {f"other.{k}": v for k, v in backbone.items()}}, "unfit.pth")
    torch.save({"state_dict": Payload()}, "code.pth")

    def attempt(name):
        options = [f"model.pretrained={server}/{name}.pth", "model.backbone.frozen_stages=1"]
        return cli.attempt(*run, name, "--cfg-options", *options)

    assert attempt("good").status == 0
    key = next(key for key in weights(1, "good") if key.startswith(FROZEN[network]))
    assert weights(1, "good")[key].equal(backbone[key[9:]])
    assert "fit only 0% of the backbone" in attempt("unfit").err
    assert "weights cannot be loaded" in attempt("absent").err
    assert "weights cannot be loaded" in attempt("code").err
    assert not Path("ran").exists()


@pytest.fixture
def onnxruntime():
    if sys.version_info >= (3, 15):
        pytest.skip("onnxruntime has no build for Python 3.15")
    return importlib.import_module("onnxruntime")


def compute_onnx_logits(onnxruntime, image_path):
    pixels = np.array(Image.open(image_path), np.float32).transpose(2, 0, 1)[None]
    return onnxruntime.InferenceSession("plain/model.onnx").run(None, {"image": pixels})[0][0]


def train_and_predict_odd_sizes(cli, data_root, network, options):
    """Train run/task_1.pth, and return the masks of `predict` by image path."""
    flags = ["--work-dir", "run", "--until-task", 1, "--epochs", 2, "--no-amp"]
    config = (
        stock_config("pspnet", data_root, model=UNET)
        if network == "unet"
        else stock_config(network, data_root)
    )
    cli("train", config, *flags, "--cfg-options", "seed=0", *options)
    paths = [f"{width}x{height}.png" for width, height in ODD_SIZES]
    for path, size in zip(paths, ODD_SIZES, strict=True):
        Image.open(f"{data_root}/img_dir/val/east/0.png").resize(size).save(path)
    cli("predict", "run/task_1.pth", *paths, "--out", "out")
    return {path: np.array(Image.open(f"out/masks/{path}")) for path in paths}


@pytest.mark.parametrize(
    ("network", "options"),
    [
        ("segformer", []),
        ("unet", ["train_dataloader.dataset.pipeline.2.crop_size=(31,37)"]),
        ("unet", ["model.test_cfg={'mode':'slide','crop_size':(4,4),'stride':(3,3)}"]),
    ],
)
def test_any_size_is_trained_predicted_and_exported(cli, sites, monkeypatch, network, options):
    monkeypatch.setattr("vdfd_seg.models.pixel_classes.MOST_LOGITS", 4000)
    masks = train_and_predict_odd_sizes(cli, sites, network, options)
    cli("export", "run/task_1.pth", "--out", "plain")
    exported = init_model("plain/config.py", "plain/model.pth", "cpu")
    for path, mask in masks.items():
        assert np.array_equal(inference_model(exported, path).pred_sem_seg.data[0], mask), path


@pytest.mark.parametrize(
    ("network", "options"),
    [("unet", []), ("pspnet", ["model.data_preprocessor.test_cfg.size_divisor=32"])],
)
def test_onnx_pads_and_pools_as_predict_does(cli, sites, onnxruntime, network, options):
    masks = train_and_predict_odd_sizes(cli, sites, network, options)
    cli("export", "run/task_1.pth", "--out", "plain", "--onnx")
    for path, mask in masks.items():
        assert np.array_equal(compute_onnx_logits(onnxruntime, path).argmax(axis=0), mask), path


def test_onnx_slides_at_a_fixed_size(cli, sites, onnxruntime):
    sliding = "model.test_cfg={'mode':'slide','crop_size':(24,18),'stride':(20,16)}"
    masks = train_and_predict_odd_sizes(cli, sites, "unet", [sliding])
    export = ["export", "run/task_1.pth", "--out", "plain"]
    assert "model.test_cfg.mode='slide'" in cli.error(*export, "--onnx")
    cli(*export, "--onnx-size", 30, 23)
    logits = compute_onnx_logits(onnxruntime, "23x30.png")
    assert np.array_equal(logits.argmax(axis=0), masks["23x30.png"])


def test_onnx_gives_the_masks_of_predict_at_any_size(cli, own_run, onnxruntime):
    checkpoint, image = own_run / "run/task_1.pth", own_run / "north/img_dir/val/0.png"
    cli("export", checkpoint, "--out", "plain", "--onnx")
    cli("predict", checkpoint, image, "--out", "out")
    logits = compute_onnx_logits(onnxruntime, image)
    assert np.array_equal(logits.argmax(axis=0), Image.open("out/masks/0.png"))
    cli("export", checkpoint, "--out", "plain")
    assert not Path("plain/model.onnx").exists()


def test_swin_exports_to_onnx_at_one_size_and_slides_as_in_mmsegmentation(cli, sites, onnxruntime):
    sliding = "model.test_cfg={'mode':'slide','crop_size':(32,32),'stride':(8,8)}"
    flags = ["--work-dir", "run", "--until-task", 1, "--epochs", 1, "--cfg-options", sliding]
    cli("train", stock_config("upernet-swin", sites), *flags)
    cli("export", "run/task_1.pth", "--out", "plain", "--onnx-size", 32, 32)
    assert onnxruntime.InferenceSession("plain/model.onnx").get_outputs()[0].shape == [1, 3, 32, 32]
    image = "data/img_dir/val/east/0.png"
    cli("predict", "run/task_1.pth", image, "--out", "out")
    theirs = inference_model(init_model("plain/config.py", "plain/model.pth", "cpu"), image)
    assert np.array_equal(theirs.pred_sem_seg.data[0], Image.open("out/masks/0.png"))
