import pickle
import re
from pathlib import Path

import pytest
import torch
from helpers import FINETUNE, REPOSITORY, VDFD, Payload, read_checkpoint, train


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("shedule.first.lr=1", "Did you mean schedule?"),
        ("schedule.frist.lr=1", "Did you mean first?"),
        ("schedule.later.lr=-1", "lr must be a positive number"),
        ("train_dataloader.batchsize=2", "Did you mean batch_size?"),
        ("train_dataloader.batch_size=0", "batch_size must be a whole number from 1"),
        ("train_dataloader.batch_size=1", "batch_size"),
        ("train_dataloader.dataset.pipeline.9.size=2", "Index 9"),
        ("train_dataloader.dataset.pipeline.2.size=(8,8)", "side of a square"),
        ("model.backbone.deph=34", "deph"),
        ("model.backbone.depth=50", "`model`"),
        ("model.type=EncoderDecoder", "Use ContinualSegmentor"),
        ("model.decode_head.num_classes=5", "the dataset has 19 classes"),
        ("model.backbone.init_cfg={'type':'Pretrained','checkpoint':'x'}", "model.pretrained"),
        ("model.taps.decoder.modul=backbone.layer9", "modul"),
        ("schedule.later.freeze_norm=yes", "freeze_norm must be True or False"),
        ("schedule.later.max_grad_norm=0", "max_grad_norm must be a positive number"),
        ("schedule.later.classifier_lr_mult=x", "classifier_lr_mult must be a positive number"),
        ("scenario.mode=overlaped", "Did you mean overlapped?"),
        ("continual_losses.vdfd.target=features", "'decoder_features' or 'logits'"),
        ("continual_losses.vdfd.weight=high", "not 'high'"),
        ("continual_losses=None", "no continual loss needs its GradientCompressionHook"),
        ("custom_hooks=[]", "needs one GradientCompressionHook"),
        ("custom_hooks.0.rank=0", "rank must be"),
        ("optim_wrapper.optimizer.lr=0.1", "schedule.first.lr"),
        ("scenario={'_delete_':True,'split':'1-1','mode':'task-incremental'}", "does not fit Demo"),
        ("continual_losses.icarl.type=ICaRLLoss", "works only on a ContinualClassifier"),
        ("custom_hooks.0.noise=-1", "noise must be a number from 0"),
        ("val_evaluator.type=IoUMetric", "as MeanIoU does"),
        ("optim_wrapper.clip_grad.maxnorm=1", "Did you mean max_norm?"),
        ("optim_wrapper.paramwise_cfg.norm_decay_mul=0", "Did you mean norm_decay_mult?"),
        ("optim_wrapper.paramwise_cfg.custom_keys.bakbone.lr_mult=0.1", "no parameter's name"),
        ("optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mul=0.1", "Did you mean lr_mult?"),
        ("param_scheduler.power=x", "`param_scheduler`"),
        ("continual_losses.vdfd.envelope=off", "envelope must be"),
        ("model.pretrained=3", "a name, a file or None"),
        ("amp=yes", "True, False or None"),
        ("seed=-1", "seed must be"),
        ("seed", "takes KEY=VALUE"),
    ],
)
def test_a_bad_option_is_named_before_training(cli, cities, option, message):
    outcome = cli.attempt(*train(VDFD, cities, "run", options=[option]))
    assert outcome.status == 1
    assert message in outcome.err
    assert "iteration" not in outcome.out


MISSPELT = {
    "model.test_cfg.mod=slide": "mode",
    "model.backbone.deph=34": "depth",
    "model.backbone.norm_cfg.requires_grd=False": "requires_grad",
    "model.decode_head.loss_decode.loss_wieght=2": "loss_weight",
    "model.data_preprocessor.pad_vl=1": "pad_val",
    "model.taps.stage1.befor=True": "before",
    "train_dataloader.dataset.data_prefix.img_pth=x": "img_path",
    "train_dataloader.dataset.metainfo={'clases':['road']}": "classes",
    "train_dataloader.dataset.masks.hol=ids": "hold",
    "train_dataloader.dataset.pipeline.3.prop=1": "prob",
    "val_dataloader.datset.type=X": "dataset",
    "env_cfg.cudnn_benchmrk=False": "cudnn_benchmark",
    "optim_wrapper.optimizer.momentun=0.5": "momentum",
    "param_scheduler.powr=1": "power",
    "continual_losses.vdfdd.weight=1": "vdfd",
    "continual_losses.vdfd.wieght=1": "weight",
    "custom_hooks.0.rnak=2": "rank",
    "schedule.later.epoch=2": "epochs",
    "sed=1": "seed",
}


@pytest.mark.parametrize("command", ["train", "check_data"])
def test_every_misspelt_key_is_named_at_once(cli, cities, command):
    error = cli.error(command, VDFD, "--data-root", cities, "--cfg-options", *MISSPELT)
    assert sorted(re.findall(r"Did you mean (\w+)\?", error)) == sorted(MISSPELT.values())


def test_new_keys_that_are_read_pass_and_a_plus_adds_any(cli, cities):
    options = [
        "model.test_cfg={'mode':'slide','crop_size':(16,16),'stride':(16,16)}",
        "model.backbone.with_cp=True",
        "model.backbone.norm_cfg.momentum=0.2",
        "model.decode_head.align_corners=True",
        "model.taps.stage5.module=backbone.layer4",
        "env_cfg.mp_cfg.opencv_num_threads=1",
        "optim_wrapper.clip_grad.max_norm=1",
        "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult=0.1",
        "param_scheduler.eta_min=0.0001",
        "custom_hooks.0.priority=LOW",
        "+train_dataloader.dataset.metainfo.mine.year=2020",
    ]
    cli(*train(VDFD, cities, "run", "--until-task", 1, options=options, epochs=1))
    config = read_checkpoint("run/task_1.pth")["config"]
    assert config["train_dataloader"]["dataset"]["metainfo"] == {"mine": {"year": 2020}}


def test_bad_arguments_are_named(cli, cities):
    assert "Did you mean vdfd/demo?" in cli.error("train", "vdfd/dmeo")
    assert "--epochs: must be a whole number" in cli.error("train", VDFD, "--epochs", 0)
    assert "there are 3 tasks" in cli.error(*train(VDFD, cities, "run", "--until-task", 4))
    Path("taken").touch()
    assert "taken" in cli.error(*train(VDFD, cities, "taken"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = dict(", "SyntaxError"),
        ("_base_ = [{demo!r}]\nshedule = dict()", "Did you mean schedule?"),
        ("seed = 1", "does not set data_root, model"),
        ("_base_ = [{demo!r}]\nload_from = 'x.pth'", "model.pretrained"),
        ("_base_ = [{demo!r}]\nscenario = dict(order={{1, 2}})", "`scenario.order` is a set"),
    ],
)
def test_a_bad_config_file_is_named(cli, text, message):
    Path("mine.py").write_text(text.format(demo=str(REPOSITORY / "configs/vdfd/demo.py")))
    assert message in cli.error("train", "mine.py")


def test_a_config_saved_on_windows_reads_the_same(cli, cities):
    text = f"_base_ = [{str(REPOSITORY / 'configs/vdfd/demo.py')!r}]\n# Düsseldorf\n"
    Path("mine.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    mine, shipped = (cli("check_data", c, "--data-root", cities) for c in ("mine.py", VDFD))
    assert mine == shipped


def test_a_bad_checkpoint_is_named_and_runs_no_code(cli, cities):
    cli(*train(FINETUNE, cities, "run", "--until-task", 1))
    Path("short.pth").write_bytes(Path("run/task_1.pth").read_bytes()[:5000])
    Path("code.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    torch.save({"state_dict": {}}, "foreign.pth")
    torch.save({**read_checkpoint("run/task_1.pth"), "format": 2}, "newer.pth")

    def error(checkpoint, *flags):
        return cli.error("test", FINETUNE, checkpoint, "--data-root", cities, *flags)

    assert "There is no file none.pth" in error("none.pth")
    assert "cut short" in error("short.pth")
    assert "holds Python objects" in error("code.pth")
    assert not Path("ran").exists()
    assert "not written by vdfd-seg" in error("foreign.pth")
    assert "Upgrade vdfd-seg" in error("newer.pth")
    wider = ["--cfg-options", "model.decode_head.channels=64"]
    assert "does not fit the config's network" in error("run/task_1.pth", *wider)
    assert "method, finetune, is not" in cli.error(
        "test", VDFD, "run/task_1.pth", "--data-root", cities
    )
    assert "classes" in cli.error("test", "vdfd/camvid_1-1", "run/task_1.pth")
