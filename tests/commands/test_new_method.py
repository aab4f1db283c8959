"""A method from outside the package can do all that the interface promises."""

from dataclasses import replace

import torch
from helpers import FINETUNE, read_checkpoint, same_weights, train
from mmseg.registry import HOOKS, MODELS
from torch import nn

from vdfd_seg.methods.passes import task_batches
from vdfd_seg.models import ContinualLoss, MethodHook


@HOOKS.register_module(force=True)
class CountImagesHook(MethodHook):
    def before_train(self, runner):
        images = sum(len(inputs) for inputs, _ in task_batches(runner, "counting"))
        for loss in self.losses:
            loss.history.append({"images": images})


@MODELS.register_module(force=True)
class EverythingLoss(ContinualLoss):
    taps = ("before_relu",)
    replaces_task_loss = True
    needs_teacher = True
    needs_hook = CountImagesHook

    def __init__(self):
        super().__init__()
        self.history = []

    def adapt_network(self, model):
        model.backbone.maxpool = nn.Sequential(model.backbone.maxpool, nn.PReLU())

    def begin_task(self, model, task):
        self.scale = nn.Parameter(torch.zeros(()))
        self.first = None
        if task.number > 1:
            model.backbone.conv1.requires_grad_(False)

    def forward(self, record):
        self.first = self.first or record
        feature = record.features["before_relu"].float()
        assert feature.min() < 0
        gap = feature - record.teacher.features["before_relu"]
        return {
            "loss_task": record.logits.logsumexp(dim=1).mean(),
            "loss_teacher": gap.square().mean(),
            "loss_own": 100 * (self.scale - 1) ** 2,
        }

    def end_task(self):
        if self.first:
            is_frozen = replace(self.first).teacher.logits.equal(self.first.teacher.logits)
            self.history[-1].update(scale=self.scale.item(), teacher_is_frozen=is_frozen)

    def memory(self):
        return self.history

    def load_memory(self, stored):
        self.history = stored


OPTIONS = [
    "continual_losses.own.type=EverythingLoss",
    "custom_hooks=[{'type':'CountImagesHook'}]",
    "model.taps.before_relu={'module':'backbone.layer4.1.relu','before':True}",
    "optim_wrapper.clip_grad.max_norm=1e-3",
    "model.backbone.zero_init_residual=False",
    "schedule.first.lr=0.002",
    "schedule.later.lr=0.002",
]


def test_a_method_needs_only_a_loss_and_a_hook(cli, cities):
    out = cli(*train(FINETUNE, cities, "whole", options=OPTIONS))
    cli(*train(FINETUNE, cities, "steps", "--until-task", 1, options=OPTIONS))
    cli(*train(FINETUNE, cities, "steps", "--resume", options=OPTIONS))

    iterations = [line for line in out.splitlines() if "iteration" in line]
    assert "own.loss_teacher" in iterations[-1]
    assert all(("decode.loss_ce" in line) == ("[1/3" in line) for line in iterations)
    assert same_weights("whole/task_3.pth", "steps/task_3.pth")
    first, last = (read_checkpoint(f"steps/task_{task}.pth") for task in (1, 3))
    assert first["state_dict"].keys() == last["state_dict"].keys()
    stem = "backbone.conv1.weight"
    assert first["state_dict"][stem].equal(last["state_dict"][stem])
    assert "backbone.maxpool.1.weight" in last["state_dict"]
    assert "mIoU" in cli("test", "steps/resolved_config.py", "steps/task_3.pth")
    assert [task["images"] for task in last["memory"]["own"]] == [8, 8, 8]
    for task in last["memory"]["own"][1:]:
        assert task["teacher_is_frozen"]
        assert task["scale"] > 0.5  # The network's clip has not held it back,
    bias = last["state_dict"]["decode_head.conv_seg.bias"]
    assert 0 < bias.norm() < 1e-4  # but has held the network.


def test_a_feature_that_is_not_tapped_is_named(cli, cities):
    error = cli.error(*train(FINETUNE, cities, "run", options=OPTIONS[:2]))
    assert "own needs the feature before_relu" in error
    misplaced = [*OPTIONS[:2], "model.taps.before_relu.module=backbone.layer9"]
    assert "has no backbone.layer9" in cli.error(*train(FINETUNE, cities, "run", options=misplaced))
