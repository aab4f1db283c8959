"""Classification on the segmentation's engine and VDFD."""

import json
import shutil
from statistics import fmean

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    VDFD,
    classify,
    read_checkpoint,
    read_json,
    same_weights,
    train,
    write_class_folders,
)
from mmengine.hooks import Hook
from mmseg.registry import HOOKS

from vdfd_seg.core import Drift, TaskMemory, shared_parameters
from vdfd_seg.engine import Checkpoint, Experiment, load_config, make_plan

CLASS_INCREMENTAL = "scenario.mode=class-incremental"


def open_run(run, task):
    experiment = Experiment(load_config(f"{run}/resolved_config.py"))
    checkpoint = Checkpoint.load(experiment.work_dir / f"task_{task}.pth")
    return experiment, checkpoint, experiment.restore_model(checkpoint).eval()


def batch_of(experiment, model, images):
    (batch,) = experiment.val_loader(model.task, images, experiment.catalog.val_pipeline)
    return model.data_preprocessor(batch).values()


@pytest.mark.parametrize("mode", ["task-incremental", "class-incremental"])
def test_accuracy_is_among_a_tasks_classes_or_among_all(cli, folders, mode):
    for image in sorted(folders.glob("val/[ab]/*"))[::2]:
        image.unlink()
    options = [f"scenario.mode={mode}"]
    out = cli(*classify("finetune", folders, "run", "--no-amp", options=options, epochs=8))

    experiment, checkpoint, model = open_run("run", 3)
    inputs, labels = batch_of(experiment, model, checkpoint.evaluation.scored_after(3))
    logits = model(inputs, labels)
    if mode == "task-incremental":
        own_head = logits.view(-1, 3, 2)[range(len(labels)), labels // 2]
        correct = 100.0 * (own_head.argmax(dim=1) == labels % 2)
    else:
        correct = 100.0 * (logits.argmax(dim=1) == labels)
    by_task = [correct[labels // 2 == task].mean().item() for task in range(3)]
    results = read_json("run/results.json")
    assert results["matrix"][0][0] > 80
    assert results["matrix"][-1] == pytest.approx(by_task)
    overall = fmean(by_task) if mode == "task-incremental" else correct.mean().item()
    assert results["final"] == pytest.approx(overall)
    matrix = results["matrix"]
    assert results["bwt_curve"] == [None, matrix[1][0] - matrix[0][0], results["bwt"]]
    assert f"Final ACC {overall:.2f}" in out

    heads = [
        read_checkpoint(f"run/task_{task}.pth")["state_dict"]["head.weight"] for task in (1, 3)
    ]
    assert heads[1][:2].equal(heads[0])


def test_the_rate_halves_at_the_same_shares_of_a_shortened_task(cli, folders):
    rates = []

    @HOOKS.register_module(force=True)
    class HalvingHook(Hook):
        def before_train_iter(self, runner, **_):
            rates.append(runner.optim_wrapper.get_lr()["lr"][0])

    options = ["custom_hooks=[{'type':'HalvingHook'}]"]
    cli(*classify("finetune", folders, "run", "--until-task", 1, options=options, epochs=5))
    assert rates == pytest.approx([1e-3] * 6 + [5e-4] * 6 + [2.5e-4] * 3)


def test_joint_learns_every_head_at_once(cli, folders):
    cli(*classify("joint", folders, "run", epochs=8))
    results = read_json("run/results.json")
    assert (results["tasks"], results["bwt"]) == (["joint"], None)
    assert results["final"] > 80


def test_rotations_are_labelled_4y_plus_k_within_the_tasks_head(cli, folders):
    cli(*classify("vdfd", folders, "run", "--no-amp", options=["model.rotations=True"], epochs=1))
    experiment, checkpoint, model = open_run("run", 2)
    inputs, labels = batch_of(experiment, model, checkpoint.evaluation.tasks[1].held_out)

    def head(images):
        return model.head(model.backbone(images)[0].mean(dim=(2, 3)))

    expected = fmean(
        F.cross_entropy(head(inputs.rot90(k, (2, 3)))[:, 8:], 4 * (labels - 2) + k).item()
        for k in range(4)
    )
    assert model(inputs, labels, mode="loss")["head.loss_ce"].item() == pytest.approx(
        expected, 1e-4
    )
    torch.testing.assert_close(model(inputs, labels), head(inputs)[:, [0, 4, 8, 12]])
    nodes = checkpoint.memory["vdfd"][1]["nodes"]
    torch.testing.assert_close(nodes, F.normalize(model.head.weight[[8, 12]].detach()))


def test_the_memory_predicts_the_tasks_own_logits(cli, folders):
    options = ["train_dataloader.dataset.pipeline=[]", "custom_hooks.0.rank=2"]
    cli(*classify("vdfd", folders, "run", "--no-amp", "--until-task", 2, options=options))
    experiment, checkpoint, model = open_run("run", 2)
    inputs, labels = batch_of(experiment, model, make_plan(experiment).tasks[1].train)
    memory, inputs = TaskMemory(**checkpoint.memory["vdfd"][1]), inputs.double()
    assert all(name.startswith("backbone.") for name in memory.shapes)
    drift = Drift([memory], shared_parameters(model.double().shared_network))

    before, drift_before = model(inputs, labels)[:, 2:].mean(dim=0), drift()[0]
    torch.manual_seed(0)
    for value in model.backbone.parameters():
        value.data += 1e-7 * torch.randn(len(value), *[1] * (value.ndim - 1)).to(value)
    change = model(inputs, labels)[:, 2:].mean(dim=0) - before
    assert (drift()[0] - drift_before - change).norm() < 0.01 * change.norm()


def test_resnet18s_factors_are_as_many_as_the_authors_count(cli, tmp_path):
    root = write_class_folders(tmp_path / "ten", classes="0123456789", counts=(1, 1))
    options = ["scenario.split=10-10", "model.backbone.base_channels=64", "model.channels=512"]
    cli(*classify("vdfd", root, "run", options=options, epochs=1))
    (memory,) = read_checkpoint("run/task_1.pth")["memory"]["vdfd"]
    singular_values = len(memory["right"])  # The authors keep these apart from the right vectors.
    assert memory["left"].numel() + memory["right"].numel() + singular_values == 13_202


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("vdfd", ["model.rotations=True"]),
        ("vdfd", [CLASS_INCREMENTAL, "continual_losses.vdfd.gcn=residual"]),
        ("ewc", []),
        ("lwf", []),
        ("lwf", [CLASS_INCREMENTAL]),
        ("gd", ["custom_hooks.0.size=8", "custom_hooks.0.sampler=reservoir"]),
        ("icarl", ["custom_hooks.0.size=8", "custom_hooks.0.sampler=random", CLASS_INCREMENTAL]),
    ],
)
def test_sharing_and_resuming_without_old_images_give_the_same_run(cli, folders, method, options):
    cli(*classify(method, folders, "whole", options=options))
    cli(*classify(method, folders, "steps", "--first-task", "whole/task_1.pth", "--until-task", 2,
                  options=options))  # fmt: skip
    for name in "abcd":
        shutil.rmtree(folders / "train" / name)
    cli(*classify(method, folders, "steps", "--resume", options=options))

    assert same_weights("whole/task_3.pth", "steps/task_3.pth")
    whole = read_json("whole/results.json")
    assert whole["matrix"] == read_json("steps/results.json")["matrix"]
    assert whole["stored_images"] == [8 if method in ("gd", "icarl") else 0] * 3
    scores = json.loads(cli("test", "steps/resolved_config.py", "steps/task_3.pth", "--json"))
    assert scores["per_task"] == whole["matrix"][-1]


@pytest.mark.parametrize(
    ("config", "network"),
    [
        ("subimagenet_10-split", ["model.backbone.base_channels=2", "model.channels=64"]),
        ("subimagenet_10-split-swin", ["model.backbone.embed_dims=6", "model.channels=48"]),
    ],
)
@pytest.mark.parametrize("method", ["vdfd", "vdfd_plus"])
def test_the_large_networks_learn_from_files(cli, tmp_path, method, config, network):
    root = write_class_folders(tmp_path / "four", classes="abcd", counts=(2, 1))
    options = ["scenario.split=2-2", "train_dataloader.batch_size=4", *network]
    for loader in ("train_dataloader", "val_dataloader"):
        options += [f"{loader}.num_workers=0", f"{loader}.dataset.size=72"]
        options += [f"{loader}.dataset.pipeline.0.size=64"]
    flags = ["--data-root", root, "--work-dir", "run", "--epochs", 6, "--cfg-options", *options]
    assert "vdfd.loss_drift" in cli("train", f"{method}/{config}", *flags)
    shapes = read_checkpoint("run/task_2.pth")["memory"]["vdfd"][1]["shapes"]
    if "swin" in config:
        assert shapes["backbone.stages.0.blocks.0.attn.w_msa.qkv.weight"] == (18, 6)
    if "swin" in config and method == "vdfd_plus":
        for layer, cause in (("stages.0", "gives a tuple"), ("stages.0.blocks.1", "has 3 axes")):
            tapped = f"+continual_losses.gaussians.layers=[{layer}]"
            error = cli.error("train", f"{method}/{config}", "--overwrite", *flags, tapped)
            assert cause in error


def test_noise_changes_the_memory_alone_and_is_never_repeated(cli, folders, cities, monkeypatch):
    monkeypatch.setattr("vdfd_seg.methods.gradient_pass.NOISE_PAIRS", 4)

    def runs(arguments):
        memories = []
        for run, noise in enumerate([None, 0, 0.2, 0.2]):
            options = [] if noise is None else [f"custom_hooks.0.noise={noise}"]
            cli(*arguments(run, "--overwrite", "--until-task", 1, options=options))
            assert same_weights("0/task_1.pth", f"{run}/task_1.pth")
            memories.append(read_checkpoint(f"{run}/task_1.pth")["memory"]["vdfd"][0]["right"])
        return memories

    for plain, zero, noisy, again in (
        runs(lambda *given, options: classify("vdfd", folders, *given, options=options)),
        runs(lambda *given, options: train(VDFD, cities, *given, options=options)),
    ):
        assert zero.equal(plain)
        assert not noisy.equal(plain)
        assert not noisy.equal(again)
        assert 0.5 < noisy.norm() / plain.norm() < 2


@pytest.mark.parametrize(
    ("method", "option", "message"),
    [
        ("vdfd", "scenario.mode=overlapped", "does not fit ClassFolders"),
        ("vdfd", "scenario.split=4-4", "does not fit 6 classes"),
        ("vdfd", "model.channels=64", "`model`"),
        ("vdfd", "continual_losses.vdfd.gcn=wide", "'residual' or 'narrow'"),
        ("vdfd", "train_dataloader.dataset.pipeline.0.size=20", "pipeline"),
        ("vdfd", "continual_losses.mib.type=MiBLoss", "works only on a ContinualSegmentor"),
        ("icarl", "custom_hooks.0.sampler=herd", "Did you mean herding?"),
        ("icarl", "custom_hooks.0.size=1", "cannot hold one of each"),
        ("gd", "model.rotations=True", "no loss for rotations"),
    ],
)
def test_a_bad_option_is_named(cli, folders, method, option, message):
    assert message in cli.error(*classify(method, folders, "run", options=[option]))
