"""VDFDLoss and its hook in real runs."""

import math

import pytest
import torch
from helpers import (
    VDFD,
    class_config,
    read_checkpoint,
    read_json,
    same_weights,
    train,
    write_cities,
)
from mmengine.hooks import Hook
from mmseg.registry import HOOKS
from PIL import Image

from vdfd_seg.core import Drift, TaskMemory, shared_parameters
from vdfd_seg.datasets.streets import LOOKS, write_streets
from vdfd_seg.engine import Checkpoint, Experiment, load_config, make_plan

WATCHED = "custom_hooks=[{'type':'GradientCompressionHook'},{'type':'WatchHook'}]"
SMALL_NETWORK = [
    "model.backbone.num_stages=2",
    "model.backbone.strides=(1,1)",
    "model.backbone.dilations=(1,1)",
    "model.backbone.out_indices=(1,)",
    "model.decode_head.in_index=0",
    "model.decode_head.in_channels=32",
    "model.decode_head.dilations=(1,)",
]


@HOOKS.register_module(force=True)
class WatchHook(Hook):
    seen = None

    def before_train(self, runner):
        self.seen.append({"losses": []})

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        self.seen[-1]["losses"].append(outputs["decode.loss_ce"].item())

    def after_train_epoch(self, runner):
        if (distillation := runner.model.losses["vdfd"].distillation) is not None:
            eigenvalues = torch.linalg.eigvalsh(distillation.gcn(distillation.nodes))
            self.seen[-1]["rank"] = (eigenvalues > 1e-3).sum(dim=1).min().item()
            self.seen[-1]["drift"] = distillation.drift().norm().item()


@pytest.fixture
def watched():
    WatchHook.seen = []
    return WatchHook.seen


@pytest.mark.parametrize("weight", [0.1, 10, 1e4])
def test_21_tasks_stay_finite_and_learn(cli, tmp_path, watched, weight):
    """Twelve of the 19 classes are absent from every task, and cars from every other one."""
    names = [f"city{index:02d}" for index in range(21)]
    for index, name in enumerate(names):
        look = list(LOOKS.values())[index % 3]
        write_streets(tmp_path / "tree", name, look, count=5, size=(32, 32))
    for mask in (tmp_path / "tree").glob("gtFine/train/city?[13579]/*"):
        Image.open(mask).point(lambda label: 0 if label == 26 else label).save(mask)
    options = [f"continual_losses.vdfd.weight={weight}", f"scenario.order={names}", WATCHED]
    options += ["schedule.later.lr=0.02", *SMALL_NETWORK]

    cli(*train(VDFD, tmp_path / "tree", "run", "--no-amp", options=options, epochs=20))

    assert len(read_json("run/results.json")["curve"]) == len(watched) == 21
    weights = read_checkpoint("run/task_21.pth")["state_dict"]
    assert all(value.isfinite().all() for value in weights.values())
    for task in watched:
        assert sum(task["losses"][-5:]) / 5 < 0.95 * task["losses"][0]
    assert min(task["rank"] for task in watched[1:]) == 19


@pytest.mark.parametrize("target", ["decoder_features", "logits"])
def test_the_penalty_holds_the_drift_and_p_keeps_its_rank(cli, tmp_path, watched, target):
    root = write_cities(tmp_path / "tree")
    for weight in (0, 10):
        options = [
            f"continual_losses.vdfd.{key}" for key in (f"weight={weight}", f"target={target}")
        ]
        options += [WATCHED, *SMALL_NETWORK]
        cli(*train(VDFD, root, weight, "--no-amp", "--until-task", 2, options=options, epochs=30))
    free, held = watched[1], watched[3]
    assert held["drift"] < 0.1 * free["drift"]
    assert held["rank"] == 19


def test_sgd_diverges_without_the_envelope(cli, cities):
    stiff = ["continual_losses.vdfd.weight=1e4"]
    cli(*train(VDFD, cities, "default", "--no-amp", "--until-task", 2, options=stiff, epochs=15))
    literal = [*stiff, "continual_losses.vdfd.envelope=False"]
    assert "not finite" in cli.error(
        *train(VDFD, cities, "run", "--no-amp", options=literal, epochs=15)
    )


def test_adam_uses_the_papers_loss(cli, cities):
    adam = "optim_wrapper.optimizer={'_delete_':True,'type':'AdamW'}"
    for envelope in (None, False, True):
        options = [adam, f"continual_losses.vdfd.envelope={envelope}"]
        cli(*train(VDFD, cities, envelope, "--until-task", 2, options=options))
    assert same_weights("None/task_2.pth", "False/task_2.pth")
    assert not same_weights("None/task_2.pth", "True/task_2.pth")


def test_the_stored_memory_predicts_the_real_networks_logits(cli, cities, tmp_path):
    """With one fixed view and full rank, the hook's memory is the Taylor term of that view."""
    fixed_view = "train_dataloader.dataset.pipeline=" + str(
        [{"type": name} for name in ("LoadImageFromFile", "LoadMask", "PackSegInputs")]
    )
    flags = ["--data-root", cities, "--work-dir", "run", "--until-task", 1, "--no-amp"]
    cli("train", VDFD, *flags, "--cfg-options", fixed_view, "custom_hooks.0.rank=19")
    experiment = Experiment(load_config("run/resolved_config.py"))
    checkpoint = Checkpoint.load(tmp_path / "run/task_1.pth")
    model = experiment.restore_model(checkpoint)
    task = make_plan(experiment).tasks[0]
    (batch,) = experiment.val_loader(task, task.train, experiment.catalog.val_pipeline)
    data = model.data_preprocessor(batch)
    labels = model.stack_labels(data["data_samples"]).to(model.device)
    present = labels.unique().tolist()
    model.double().eval()

    def outputs():
        logits = model(data["inputs"].double())
        logits = torch.nn.functional.interpolate(logits, labels.shape[1:], mode="bilinear")
        return torch.stack([logits[:, index][labels == index].mean() for index in present])

    drift = Drift([TaskMemory(**checkpoint.memory["vdfd"][0])], shared_parameters(model.network))
    before, drift_before = outputs(), drift()[0, present]
    torch.manual_seed(0)
    for value in model.parameters():
        value.data += 1e-7 * torch.randn(len(value), *[1] * (value.ndim - 1)).to(value)
    change = outputs() - before
    assert (drift()[0, present] - drift_before - change).norm() < 0.01 * change.norm()


def test_resnet101_memory_is_under_a_megabyte_a_task(cli, cities, tmp_path):
    options = ["model.pretrained=None", "scenario.order=[sunhaven]", "published_pipeline=None"]
    options += ["val_dataloader.dataset.pipeline.1.scale=(64,32)", "train_dataloader.batch_size=8"]
    cli(*train("vdfd/cityscapes_1-1", cities, "run", options=options, epochs=1))
    torch.save(read_checkpoint("run/task_1.pth")["memory"], "memory.pth")
    assert 5e5 < (tmp_path / "memory.pth").stat().st_size < 1e6


def test_activation_checkpointing_gives_the_same_memory(cli, cities):
    for with_cp in (False, True):
        options = [f"model.backbone.with_cp={with_cp}"]
        cli(*train("vdfd/demo", cities, with_cp, "--until-task", 2, "--no-amp", options=options))
    plain, saving = (read_checkpoint(f"{r}/task_2.pth")["memory"]["vdfd"][1] for r in (False, True))
    for part in ("left", "right", "offset"):
        torch.testing.assert_close(saving[part], plain[part])


def test_starting_new_classes_from_the_background_is_no_drift(cli, voc):
    ends, starts = [], []

    @HOOKS.register_module(force=True)
    class AnchorHook(Hook):
        def before_train(self, runner):
            self.note(runner, starts)

        def after_train(self, runner):
            self.note(runner, ends)

        def note(self, runner, notes):
            loss = runner.model.losses["vdfd"]
            if loss.memories:
                drift = Drift(loss.memories, loss.shared)().detach()
                notes.append((drift, runner.model.classifier.bias.tolist()))

    hooks = "custom_hooks=[{'type':'GradientCompressionHook'},{'type':'AnchorHook'}]"
    out = cli(*train(class_config("vdfd"), voc, "run", options=[hooks]))

    assert "vdfd.loss_ce" in out
    assert len(starts) == 2
    iteration_counts = read_json("run/results.json")["iterations"][1:]
    tasks = zip(ends, starts, iteration_counts, strict=False)
    for (drift_before, bias_before), (drift, bias), iteration_count in tasks:
        assert bias[0] - bias[-1] == pytest.approx(3 * (1 - iteration_count / 360), abs=1e-6)
        assert math.exp(bias[0]) + math.exp(bias[-1]) == pytest.approx(math.exp(bias_before[0]))
        torch.testing.assert_close(drift, drift_before, rtol=0, atol=1e-9)
    assert starts[1][0][0].norm() > 1e-5  # Real drift stays on the books.


def test_old_classes_in_the_background_get_their_own_features_as_nodes(cli, voc):
    cli(*train(class_config("vdfd"), voc, "run", "--until-task", 2, epochs=12))
    checkpoint = read_checkpoint("run/task_2.pth")
    first, second = (memory["nodes"] for memory in checkpoint["memory"]["vdfd"])
    assert (len(first), len(second)) == (3, 4)
    # Mean features follow a ReLU. A class without pixels would get its classifier row.
    assert second.min() >= 0 > checkpoint["state_dict"]["decode_head.conv_seg.weight"][1].min()
