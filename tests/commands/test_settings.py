"""Each setting that changes a result is applied, or is rejected by name."""

import json
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    FINETUNE,
    VDFD,
    classify,
    read_checkpoint,
    read_json,
    same_weights,
    train,
    write_folder,
)
from mmengine.hooks import Hook
from mmseg.registry import HOOKS, MODELS

from vdfd_seg import UserError
from vdfd_seg.engine import load_config
from vdfd_seg.models import ContinualLoss, Stage

PSPNET = "mmseg::pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-512x1024.py"
DEMO = "vdfd_seg::vdfd/demo.py"
EPOCH_LOOP = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=10)


@pytest.fixture
def write_config(tmp_path):
    def write(base, **settings):
        path = tmp_path / "config.py"
        path.write_text("".join(f"{k} = {v!r}\n" for k, v in dict(_base_=base, **settings).items()))
        return str(path)

    return write


@pytest.fixture
def record_events():
    """Return a function that registers RecorderHook, and returns the list of its records."""

    def register(events, read_value):
        records = []

        def make_method(event):
            return lambda self, runner, **_: records.append((event, read_value(runner)))

        methods = {event: make_method(event) for event in events}
        HOOKS.register_module(module=type("RecorderHook", (Hook,), methods), force=True)
        return records

    return register


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("classes=[1e3,True,None,007, traffic light ]", "1e3|True|None|007|traffic light"),
        ("classes=(a,'b, c',driver's cab,car (red),)", "a|b, c|driver's cab|car (red)"),
        ("classes=0.10,1_000", "0.10|1_000"),
        ("train_dataloader.dataset.metainfo.classes=[007,1e3]", "007|1e3"),
    ],
)
def test_class_names_stay_as_typed(option, expected):
    config = load_config("vdfd/demo", [option])
    assert config.train_dataloader.dataset.metainfo.classes == expected.split("|")


def test_order_keeps_names_groups_and_class_ids():
    config = load_config("vdfd/demo", ["scenario.order=[[007,1e3],None,a b,7,'8']", "work_dir=1e3"])
    assert config.scenario.order == [["007", "1e3"], "None", "a b", 7, "8"]
    assert config.work_dir == "1e3"


@pytest.mark.parametrize(("text", "message"), [("[a,,b]", "empty name"), ("[a,b", "unbalanced")])
def test_malformed_name_list_is_rejected(text, message):
    with pytest.raises(UserError, match=message):
        load_config("vdfd/demo", [f"classes={text}"])


def test_python_values_are_converted_to_built_in_types():
    mode = Enum("Mode", {"DOMAINS": "domains"}).DOMAINS
    options = {
        "classes": np.array(["a b", "007"]),
        "model.pretrained": Path("my weights/1.pth"),
        "scenario": {"mode": mode, "order": range(1, 3)},
        "schedule.later.lr": torch.tensor(0.5),
        "schedule.later.max_grad_norm": float("inf"),
    }
    config = load_config("vdfd/demo", list(options.items()), seed=np.int64(3))
    assert config.train_dataloader.dataset.metainfo.classes == ["a b", "007"]
    assert config.model.pretrained == "my weights/1.pth"
    assert (config.scenario.mode, config.scenario.order, config.seed) == ("domains", [1, 2], 3)
    assert (config.schedule.later.lr, config.schedule.later.max_grad_norm) == (0.5, float("inf"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(test_cfg=dict(mode="slide")), "`test_cfg`.*mode='slide'"),
        (dict(val_cfg=dict(fp16=True)), "`val_cfg`.*fp16=True"),
        (dict(val_cfg=dict(type="CustomLoop")), "CustomLoop"),
        (dict(auto_scale_lr=dict(enable=True, base_batch_size=16)), "auto_scale_lr"),
        (dict(model_wrapper_cfg=dict(type="MMFullyShardedDataParallel")), "model_wrapper_cfg"),
        (dict(runner_type="FlexibleRunner"), "FlexibleRunner"),
        (dict(default_hooks=dict(param_scheduler=None)), "param_scheduler=None"),
        (dict(seed=1, randomness=dict(seed=2)), "seed=2"),
        (dict(randomness=dict(determinstic=True)), "Did you mean deterministic"),
        (dict(val_dataloader=dict(dataset=dict(ignore_index=0))), "dataset.ignore_index=0"),
        (dict(model=dict(test_cfg=dict(mod="slide"))), "model.test_cfg.mod`"),
        (dict(env_cfg=dict(cudnn_benchmrk=False)), "Did you mean cudnn_benchmark"),
        (dict(batch_size=3), "train_dataloader.batch_size"),
        (dict(class_weight=[1, 2]), "loss_decode.class_weight"),
    ],
)
@pytest.mark.parametrize("base", [DEMO, PSPNET])
def test_unsupported_setting_is_rejected(write_config, base, settings, message):
    with pytest.raises(UserError, match=message):
        load_config(write_config(base, **settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(val_evaluator=dict(ignore_index=0)), "ignore_index=0"),
        (dict(val_evaluator=dict(nan_to_num=0)), "nan_to_num=0"),
        (dict(train_dataloader=dict(sampler=dict(shuffle=False))), "shuffle=False"),
        (dict(train_dataloader=dict(sampler=dict(type="WeightedSampler"))), "WeightedSampler"),
        (dict(train_dataloader=dict(batch_sampler=dict(type="Grouped"))), "batch_sampler"),
        (dict(val_dataloader=dict(drop_last=True)), "drop_last"),
        (dict(optim_wrapper=dict(type="AmpOptimWrapper", dtype="float16")), "dtype='float16'"),
        (dict(train_cfg=dict(type="CustomLoop")), "CustomLoop"),
        (dict(param_scheduler=[dict(type="ExponentialLR", gamma=0.9)]), "ExponentialLR"),
        (dict(param_scheduler=[dict(type="CosineAnnealingLR", by_epoch=False, T_max=9)]), "T_max"),
    ],
)
def test_unsupported_mmseg_setting_is_rejected(write_config, settings, message):
    with pytest.raises(UserError, match=message):
        load_config(write_config(PSPNET, **settings))


def test_mmseg_settings_are_converted(write_config):
    path = write_config(
        PSPNET,
        data_root="absent",
        default_hooks=dict(ema=dict(type="EMAHook")),
        optim_wrapper=dict(
            type="AmpOptimWrapper", dtype="bfloat16", clip_grad=dict(_delete_=True, max_norm=1)
        ),
        param_scheduler=[dict(type="StepLR", step_size=4), dict(type="PolyLR", eta_min=0.005)],
        randomness=dict(seed=7, deterministic=True, diff_rank_seed=True),
        train_cfg=EPOCH_LOOP,
    )
    config = load_config(path)
    assert (config.data_root, config.amp, config.seed) == ("absent", True, 7)
    assert config.env_cfg.deterministic is True
    assert config.custom_hooks == [dict(type="EMAHook")]
    assert (config.schedule.later.epochs, config.schedule.later.max_grad_norm) == (10, None)
    step, decay = config.param_scheduler
    assert (step.type, step.milestone_shares[:2]) == ("MultiStepLR", [0.4, 0.8])
    assert decay.eta_min_ratio == 0.5
    assert load_config(path, ["randomness.seed=8"]).seed == 8
    assert load_config(path, ["randomness.seed=8"], seed=9).seed == 9


def test_top_level_data_preprocessor_is_the_default_of_the_model(write_config):
    model = dict(load_config("vdfd/demo").to_dict()["model"], _delete_=True)
    preprocessor = dict(model.pop("data_preprocessor"), mean=[1, 2, 3])
    config = load_config(write_config(DEMO, model=model, data_preprocessor=preprocessor))
    assert config.model.data_preprocessor.mean == [1, 2, 3]


def test_variable_with_the_name_of_a_setting_is_rejected_only_if_unused(write_config):
    path = Path(write_config(DEMO, noise=0.1))
    with pytest.raises(UserError, match=r"custom_hooks\.0\.noise"):
        load_config(str(path))
    hooks = "custom_hooks = [dict(type='GradientCompressionHook', noise=2 * noise)]"
    path.write_text(path.read_text() + hooks)
    assert load_config(str(path)).custom_hooks[0].noise == 0.2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("custom_hooks=[{'type':'EarlyStoppingHook','monitor':'mIoU'}]", "needs after_val_epoch"),
        ("custom_hooks=[{'type':'CheckpointHook','save_best':'mIoU'}]", "needs after_val_epoch"),
        ("param_scheduler={'_delete_':True,'type':'ReduceOnPlateauLR'}", "validation scores"),
    ],
)
def test_setting_that_needs_validation_is_rejected(cli, cities, option, message):
    assert message in cli.error(*train(FINETUNE, cities, "run", options=[option]))
    assert not Path("run/task_1.pth").exists()


def test_hooks_get_every_epoch_and_the_rate_has_its_floor(cli, cities, record_events):
    records = record_events(
        ["before_train_epoch", "after_train_epoch"],
        lambda runner: (runner.epoch, runner.iter, runner.optim_wrapper.get_lr()["lr"][0]),
    )
    options = ["custom_hooks=[{'type':'RecorderHook'}]", "param_scheduler.eta_min_ratio=0.5"]
    cli(*train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=3))
    assert [(event.partition("_")[0], *value[:2]) for event, value in records] == [
        ("before", 0, 0), ("after", 0, 2),
        ("before", 1, 2), ("after", 1, 4),
        ("before", 2, 4), ("after", 2, 6),
    ]  # fmt: skip
    assert records[-1][1][2] == pytest.approx(records[0][1][2] / 2)


def test_hooks_run_in_every_stage(cli, folders, record_events):
    records = record_events(["before_train"], lambda runner: runner.model.task.number)
    hooks = [dict(type="CoresetHook", size=8), dict(type="RecorderHook"), dict(type="EMAHook")]
    options = [f"custom_hooks={hooks}"]
    cli(*classify("gd", folders, "run", "--until-task", 2, options=options, epochs=1))
    assert [task_number for _, task_number in records] == [1, 2, 2, 2]


def test_ema_weights_are_saved(cli, cities, record_events):
    records = record_events(
        ["after_train_iter"], lambda runner: runner.model.classifier.bias.detach().clone()
    )
    hook_types = ("GradientCompressionHook", "RecorderHook")
    hooks = [*(dict(type=name) for name in hook_types), dict(type="EMAHook", momentum=0.25)]
    cli(*train(VDFD, cities, "run", "--until-task", 2, options=[f"custom_hooks={hooks}"], epochs=1))
    (_, first_bias), (_, second_bias) = records[2:]
    saved_bias = read_checkpoint("run/task_2.pth")["state_dict"]["decode_head.conv_seg.bias"]
    assert not saved_bias.equal(second_bias)
    torch.testing.assert_close(saved_bias, first_bias.lerp(second_bias, 0.25), atol=1e-8, rtol=1e-6)


def test_deterministic_mode_covers_the_run_only(cli, cities, record_events):
    def read_flags(_):
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark

    records, previous_flags = record_events(["after_train"], read_flags), read_flags(None)
    options = ["custom_hooks=[{'type':'RecorderHook'}]", "randomness.deterministic=True"]
    cli(*train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=1))
    assert records == [("after_train", (True, False))]
    assert read_flags(None) == previous_flags

    record_events(["before_train"], lambda _: torch.zeros(1).put_(torch.tensor([0]), torch.ones(1)))
    assert "put_ has no deterministic" in cli.error(*train(FINETUNE, cities, "b", options=options))


def test_classifier_lr_mult_multiplies_the_paramwise_rate(cli, cities, record_events):
    def read_rates(runner):
        groups = runner.optim_wrapper.optimizer.param_groups
        rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
        return rates[runner.model.classifier.weight] / rates[runner.model.backbone.conv1.weight]

    records = record_events(["before_train"], read_rates)
    options = [
        "custom_hooks=[{'type':'RecorderHook'}]",
        "optim_wrapper.paramwise_cfg.custom_keys.head.lr_mult=2",
        "schedule.first.classifier_lr_mult=3",
    ]
    cli(*train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=1))
    assert records[0][1] == pytest.approx(6)


@MODELS.register_module(force=True)
class PenaltyLoss(ContinualLoss):
    joins_first_task = True

    def __init__(self, extra_term=None, has_stages=False):
        super().__init__()
        self.extra_term, self.has_stages = extra_term, has_stages

    def stages(self, model):
        return iter([Stage()]) if self.has_stages else None

    def forward(self, record):
        penalty, other = record.logits.square().mean(), record.logits.abs().mean()
        extra_terms = {"component": penalty, "detached": other.detach(), "dropped": other}
        return {"loss_l2": 2 * penalty} | {
            name: value for name, value in extra_terms.items() if name == self.extra_term
        }


def test_term_without_loss_in_its_name_is_logged_or_rejected(cli, cities):
    def make_arguments(term):
        option = f"continual_losses.my_loss={dict(type='PenaltyLoss', extra_term=term)}"
        return train(FINETUNE, cities, term, "--until-task", 1, options=[option], epochs=1)

    for term in ("component", "detached"):
        cli(*make_arguments(term))
    assert same_weights("component/task_1.pth", "detached/task_1.pth")
    assert "my_loss.dropped has a gradient" in cli.error(*make_arguments("dropped"))


def test_two_losses_with_stages_are_rejected(cli, cities):
    loss = dict(type="PenaltyLoss", has_stages=True)
    options = [f"continual_losses.{name}={loss}" for name in "ab"]
    assert "a and b each define" in cli.error(*train(FINETUNE, cities, "run", options=options))


@pytest.mark.parametrize(
    ("loss", "hook"),
    [
        ("EWCLoss", "FisherHook"),
        ("GDLoss", "CoresetHook"),
        ("GaussianDiscriminant", "ClassMomentsHook"),
    ],
)
def test_noise_is_rejected_beside_memory_that_it_does_not_cover(cli, folders, loss, hook):
    hooks = [dict(type="GradientCompressionHook", noise=0.1), dict(type=hook)]
    options = [f"continual_losses.other.type={loss}", f"custom_hooks={hooks}"]
    error = cli.error(*classify("vdfd", folders, "run", options=options))
    assert f"does not cover the memory of other ({loss})" in error


def test_noise_stores_no_mean_features_as_nodes(cli, cities, monkeypatch):
    monkeypatch.setattr("vdfd_seg.methods.gradient_pass.NOISE_PAIRS", 1)
    cli(
        *train(VDFD, cities, "run", "--until-task", 1, options=["custom_hooks.0.noise=1"], epochs=1)
    )
    checkpoint = read_checkpoint("run/task_1.pth")
    rows = checkpoint["state_dict"]["decode_head.conv_seg.weight"].flatten(1)
    nodes = checkpoint["memory"]["vdfd"][0]["nodes"]
    torch.testing.assert_close(nodes, torch.nn.functional.normalize(rows))


def test_extend_keeps_the_ema_hook(cli, own_run):
    checkpoint = read_checkpoint(own_run / "run/task_1.pth")
    hook = dict(type="EMAHook", ema_type="ExponentialMovingAverage", momentum=0.5)
    checkpoint["config"]["custom_hooks"].append(hook)
    torch.save(checkpoint, "ema.pth")
    data_root = write_folder("south", seed=1)
    cli("extend", "ema.pth", "--data-root", data_root, "--work-dir", "run", "--epochs", 1)
    assert hook in read_checkpoint("run/task_2.pth")["config"]["custom_hooks"]


def test_misplaced_setting_in_a_base_file_is_rejected(tmp_path, write_config):
    (tmp_path / "base.py").write_text(f"_base_ = {DEMO!r}\nbatch_size = 2\n")
    with pytest.raises(UserError, match="`batch_size` at the top level"):
        load_config(write_config("base.py"))

    child = tmp_path / "child.py"
    child.write_text("_base_ = 'base.py'\ntrain_dataloader = dict(batch_size=_base_.batch_size)\n")
    assert load_config(str(child)).train_dataloader.batch_size == 2


def test_checkpoint_with_a_class_weight_file_exports(cli, cities):
    np.save("weights.npy", np.ones(19))
    options = ["model.decode_head.loss_decode.class_weight=weights.npy"]
    cli(*train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=1))
    cli("export", "run/task_1.pth", "--out", "deployed")
    assert "weights.npy" not in Path("deployed/config.py").read_text()


def test_overwrite_replaces_the_scalars_of_the_local_backend(cli, cities):
    options = ["vis_backends=[{'type':'LocalVisBackend'}]"]
    arguments = train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=1)
    cli(*arguments)
    expected = Path("run/vis_data/scalars.json").read_text()
    cli(*arguments, "--overwrite")
    assert Path("run/vis_data/scalars.json").read_text() == expected


def test_compare_groups_seeds_whether_or_not_their_recipes_have_absolute_paths(cli, own_run):
    from_disk = f"model.pretrained={own_run}/run/task_1.pth"
    for seed in (0, 1):
        flags = ["--data-root", own_run / "north", "--epochs", 1, "--cfg-options", from_disk]
        cli("train", own_run / "mine.py", "--work-dir", seed, "--seed", seed, *flags)
    results = read_json("0/results.json")
    results["recipe"]["model.pretrained"] = from_disk.partition("=")[2]  # as 0.1.0 stored it
    Path("0/results.json").write_text(json.dumps(results))
    cli("compare", "0", "1", "--out", "out")
    assert len(Path("out/table.csv").read_text().splitlines()) == 2
