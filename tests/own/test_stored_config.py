"""The allowlist for configs that are stored in checkpoints and work directories."""

import shutil
from pathlib import Path
from unittest import mock

import mmseg
import pytest
import torch
from helpers import own_config, read_checkpoint, write_folder
from mmengine.config import Config

from vdfd_seg.engine import load_config, refuse_code
from vdfd_seg.errors import UserError

TRAIN_DATASET = "train_dataloader.dataset"
VAL_LOADER = "val_dataloader.dataset.pipeline.0"
EXTEND = ("extend", "untrusted.pth", "--data-root", "new", "--work-dir", "output")
EXPORT = ("export", "untrusted.pth", "--out", "output")
PREDICT = ("predict", "untrusted.pth", "new/img_dir/val", "--out", "output")
# One config of each family that has a supported head and needs no other library.
MMSEG_FAMILIES = """ann apcnet beit bisenetv1 bisenetv2 ccnet cgnet deeplabv3 deeplabv3plus dmnet
    dnlnet dpt emanet erfnet fastfcn fastscnn fcn gcnet hrnet icnet isanet mae mobilenet_v2
    mobilenet_v3 nonlocal_net psanet pspnet resnest segformer segnext sem_fpn setr swin twins unet
    upernet vit"""


@pytest.fixture
def write_untrusted(cli, own_run):
    """Return a function that writes untrusted.pth, with `value` under the config's dotted `key`."""
    write_folder("new", seed=1)

    def write(key, value):
        checkpoint = read_checkpoint(own_run / "run/task_1.pth")
        *parent_keys, last_key = (int(k) if k.isdecimal() else k for k in key.split("."))
        section = checkpoint["config"]
        for parent_key in parent_keys:
            section = section[parent_key]
        section[last_key] = value
        torch.save(checkpoint, "untrusted.pth")

    return write


@pytest.mark.parametrize("command", [EXTEND, EXPORT, PREDICT], ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.backbone", dict(type="VPD")),
        ("model.backbone", dict(type="TIMMBackbone", model_name="local-dir:marker")),
        ("model.backbone", dict(type="TIMMBackbone", model_name="a", checkpoint_path="a.pth")),
        ("model.backbone", dict(type="TIMMBackbone", model_name="a", norm_layer="marker")),
        ("model.neck", dict(type="Resize")),  # MODELS.get would import a module of this name.
        ("model.neck", dict(type="FPN", _scope_="mmengine")),
        ("model.test_cfg", {"a': open('marker', 'w'), 'b": 1}),
        ("model.pretrained", "{{_base_.a}}"),
        ("model.test_cfg", dict(mode=b"whole")),
        (VAL_LOADER, dict(type="LoadBiomedicalData")),
        (VAL_LOADER, dict(type="LoadImageFromFile", backend_args=dict(backend="local"))),
        (VAL_LOADER, dict(type="RandomApply", transforms=[dict(type="LoadBiomedicalData")])),
        (VAL_LOADER, dict(type="RandomResize", resize_type="LoadBiomedicalData")),
        (VAL_LOADER, dict(type="Albu", transforms=[dict(type="load")])),
        (VAL_LOADER, dict(type="Albu", transforms=[dict(type="FDA", reference_images=["a.png"])])),
    ],
)
def test_unlisted_type_or_argument_is_refused(cli, write_untrusted, command, key, value):
    write_untrusted(key, value)
    message = cli.error(*command)
    assert "is not taken from a checkpoint" in message
    assert key.removeprefix("val_dataloader.dataset.") in message
    assert not Path("output").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("val_evaluator.collect_dir", "marker"),
        ("optim_wrapper.constructor", "marker"),
        ("optim_wrapper.optimizer", dict(type="ZeroRedundancyOptimizer")),
        ("param_scheduler", [dict(type="marker")]),
        ("custom_hooks", [dict(type="marker")]),
        ("env_cfg", dict(dist_cfg=dict(init_method="file://marker"))),
    ],
)
def test_extend_refuses_unlisted_training_settings(cli, write_untrusted, key, value):
    write_untrusted(key, value)
    assert f"The stored config's {key}" in cli.error(*EXTEND)
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("type", "DecathlonDataset"),
        ("type", "CIFAR100"),
        ("ann_file", "../list.txt"),
        ("ann_file", "s3://list.txt"),
        ("data_prefix.seg_map_path", "ann_dir/../../masks"),
        ("data_prefix.seg_map_path", "C:\\masks"),
        ("seg_map_suffix", "/../../mask.png"),
        ("metainfo.source", "secret.txt"),
    ],
)
def test_old_data_reader_stays_inside_its_root(cli, own_run, write_untrusted, key, value):
    write_untrusted(f"{TRAIN_DATASET}.{key}", value)
    message = cli.error(*EXTEND, "--old-data", own_run / "north")
    assert f"{key} is {value!r}, which is not taken from a checkpoint" in message


def test_extend_ignores_a_stored_reader_that_it_replaces(cli, write_untrusted):
    write_untrusted(f"{TRAIN_DATASET}.ann_file", "../list.txt")
    cli(*EXTEND, "--epochs", 1)
    assert "list.txt" not in Path("output/resolved_config.py").read_text()


def test_class_name_with_template_syntax_is_refused(cli, own_run):
    checkpoint = read_checkpoint(own_run / "run/task_1.pth")
    checkpoint["classes"][1] = "{{_base_.a}}"
    torch.save(checkpoint, "untrusted.pth")
    write_folder("new", seed=1)
    assert "mmengine would expand {{" in cli.error(*EXTEND)


def test_scoring_does_not_create_a_stored_old_data_root(cli, own_run):
    checkpoint = read_checkpoint(own_run / "run/task_1.pth")
    dataset = {**checkpoint["config"]["val_dataloader"]["dataset"], "type": "DemoStreets"}
    datasets, root = dict(train=dataset, val=dataset), str(Path("marker").resolve())
    checkpoint["evaluation"]["sources"] = [
        dict(name="a", datasets=datasets, held_out=[["a.png"]], root=root)
    ]
    torch.save(checkpoint, "untrusted.pth")
    cli.attempt("test", own_run / "run/resolved_config.py", "untrusted.pth")
    assert not Path("marker").exists()


def test_extend_requests_no_pretrained_weights_from_timm(cli, write_untrusted, monkeypatch):
    timm = mock.Mock(**{"create_model.side_effect": ValueError("mocked")})
    monkeypatch.setattr("mmseg.models.backbones.timm_backbone.timm", timm)
    write_untrusted("model.backbone", dict(type="mmseg.TIMMBackbone", model_name="resnet18"))
    cli.error(*EXTEND)
    assert timm.create_model.call_args.kwargs["pretrained"] is False


def test_custom_loss_may_have_text_arguments_and_listed_parts(cli, monkeypatch):
    Path("custom_loss.py").write_text(
        "from mmseg.registry import MODELS\n"
        "from vdfd_seg.methods.lwf import LwFLoss\n"
        "@MODELS.register_module(force=True)\n"
        "class LabeledLoss(LwFLoss):\n"
        "    def __init__(self, label, part):\n"
        "        super().__init__()\n"
        "        self.part = MODELS.build(part)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    loss = dict(type="LabeledLoss", label="any text", part=dict(type="DiceLoss"))
    config = Path(own_config("config.py", method="finetune"))
    imports = "custom_imports = dict(imports=['custom_loss'])"
    config.write_text(f"{config.read_text()}\n{imports}\ncontinual_losses = dict(a={loss})\n")
    cli("train", config, "--data-root", write_folder("north"), "--work-dir", "run", "--epochs", 1)

    cli("export", "run/task_1.pth", "--out", "output", "--imports", "custom_loss")

    assert Path("output/model.pth").exists()


def test_imports_error_reports_the_exception_of_the_module(cli, monkeypatch):
    Path("failing_module.py").write_text("import absent_dependency\n")
    monkeypatch.syspath_prepend(Path.cwd())
    message = cli.error(*EXPORT, "--imports", "failing_module")
    assert "absent_dependency" in message
    assert "PYTHONPATH" not in message
    assert "PYTHONPATH" in cli.error(*EXPORT, "--imports", "absent_module")


def test_compare_does_not_create_the_stored_data_root(cli, own_run):
    shutil.copytree(own_run / "run", "run")
    config = Config.fromfile("run/resolved_config.py")
    config.data_root, config.train_dataloader.dataset.type = "marker", "DemoStreets"
    config.dump("run/resolved_config.py")
    tasks = Path("run/tasks.json")
    tasks.write_text(tasks.read_text().replace('"img_dir', f'"{own_run}/north/img_dir'))

    assert "ground truth are left out" in cli("compare", "run", "--out", "output")
    assert not Path("marker").exists()


@pytest.mark.parametrize("family", MMSEG_FAMILIES.split())
def test_shipped_mmseg_config_is_allowed(family):
    directory = Path(mmseg.__file__).parent / ".mim/configs" / family
    config = load_config(str(min(directory.glob("*.py")))).to_dict()
    refuse_code({**config, "vis_backends": []})
    config["model"]["decode_head"]["loss_decode"] = dict(type="DiceLoss", class_weight="a.pkl")
    with pytest.raises(UserError, match="class_weight"):
        refuse_code({"model": config["model"]})
