"""EWC against the running mean and penalty of PLOP's repository, written out beside a real run."""

import pytest
import torch
from helpers import class_config, read_checkpoint, train
from mmengine.hooks import Hook
from mmseg.registry import HOOKS

HOOKED = "custom_hooks=[{'type':'FisherHook'},{'type':'WitnessHook'}]"


def test_the_fisher_is_the_running_mean_over_all_iterations(cli, voc):
    """At a rate too small to move a weight, running the last batches again changes nothing."""
    fisher = {}

    @HOOKS.register_module(force=True)
    class WitnessHook(Hook):
        def before_train(self, runner):
            def update(*_):
                for name, value in runner.model.network.named_parameters():
                    before = torch.ones_like(value)
                    before[: len(fisher.get(name, before))] = fisher.get(name, before)
                    fisher[name] = 0.9 * value.grad**2 + 0.1 * before

            runner.optim_wrapper.optimizer.register_step_pre_hook(update)

    options = [HOOKED, "schedule.first.lr=1e-30", "schedule.later.lr=1e-30"]
    cli(*train(class_config("ewc"), voc, "run", "--no-amp", options=options, epochs=4))

    stored = read_checkpoint("run/task_3.pth")["memory"]["ewc"]["fisher"]
    assert stored.keys() == fisher.keys()
    for name in ("backbone.conv1.weight", "decode_head.conv_seg.weight"):
        assert (stored[name] - fisher[name]).norm() < 1e-3 * fisher[name].norm()


def test_the_penalty_scales_each_layer_and_each_tasks_rows_to_one(cli, voc):
    seen = {}

    @HOOKS.register_module(force=True)
    class WitnessHook(Hook):
        def before_train_iter(self, runner, **_):
            network = runner.model.network
            seen["weights"] = {name: value.clone() for name, value in network.state_dict().items()}

        def after_train_iter(self, runner, outputs, **_):
            seen["penalty"] = outputs.get("ewc.loss_weights")

    cli(*train(class_config("ewc"), voc, "run", options=[HOOKED]))

    before, expected = read_checkpoint("run/task_2.pth"), 0
    for name, fisher in before["memory"]["ewc"]["fisher"].items():
        for rows in [slice(0, 3), slice(3, 4)] if "conv_seg" in name else [slice(None)]:
            low, high = fisher[rows].min(), fisher[rows].max()
            move = seen["weights"][name][rows] - before["state_dict"][name][rows]
            expected += ((fisher[rows] - low) / (high - low + 1e-8) * move**2).sum().item()
    assert seen["penalty"].item() == pytest.approx(100 * expected, rel=1e-4)
    assert expected > 0
