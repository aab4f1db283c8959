"""Every method in real runs: growing classes, resuming, and sharing the first task."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
from helpers import FINETUNE, class_config, read_checkpoint, read_json, same_weights, train
from mmengine.hooks import Hook
from mmseg.registry import HOOKS

METHODS = ["vdfd", "ewc", "lwf", "ilt", "mib", "plop", "rcil"]
CLASSIFIER = "decode_head.conv_seg.weight"


def weights(run, task):
    return read_checkpoint(f"{run}/task_{task}.pth")["state_dict"]


def test_a_class_incremental_run_grows_and_reports_by_class(cli, voc):
    out = cli(*train(class_config("mib"), voc, "run", epochs=12))

    results = read_json("run/results.json")
    assert results["classes"] == ["background", "car", "bicycle", "person", "bird"]
    assert results["per_class"][0][3:] == [None, None]
    ious, matrix = results["per_class"][-1], results["matrix"]
    assert matrix[-1] == pytest.approx([fmean(ious[:3]), ious[3], ious[4]])
    assert matrix[0][0] > 40
    assert results["old"] == pytest.approx(fmean(ious[:3]))
    assert results["new"] == pytest.approx(fmean(ious[3:]))
    assert results["final"] == pytest.approx(fmean(ious))
    drops = [max(matrix[0][0], matrix[1][0]) - matrix[2][0], matrix[1][1] - matrix[2][1]]
    assert results["forgetting"] == pytest.approx(fmean(drops))
    assert f"(old classes {results['old']:.2f}, new {results['new']:.2f})" in out
    for task in (1, 2, 3):
        checkpoint = read_checkpoint(f"run/task_{task}.pth")
        assert checkpoint["classes"] == results["classes"][: task + 2]
        assert len(checkpoint["state_dict"][CLASSIFIER]) == len(checkpoint["palette"]) == task + 2
        assert checkpoint["palette"][1] == [128, 128, 128]
        teacher_bytes = sum(value.nbytes for value in checkpoint["state_dict"].values())
        assert results["stored_bytes"][task - 1] == teacher_bytes
        scores = json.loads(cli("test", "run/resolved_config.py", f"run/task_{task}.pth", "--json"))
        assert scores["per_task"] == matrix[task - 1]


def test_joint_reports_old_and_new_on_the_same_images(cli, voc):
    config = class_config("finetune")
    cli(*train(config, voc, "joint", options=["scenario.joint=True"], epochs=8))
    cli(*train(config, voc, "steps", "--until-task", 1, epochs=1))
    joint = read_json("joint/results.json")
    protocols = [joint["protocol"], read_json("steps/results.json")["protocol"]]
    for protocol in protocols:  # The digests of a sequence add up to that of its joint training.
        protocol["content"] = sum(int(digest, 16) for digest in protocol["content"])
    assert protocols[0] == protocols[1]
    assert joint["old"] == pytest.approx(fmean(joint["per_class"][0][:3]))
    assert joint["new"] == pytest.approx(fmean(joint["per_class"][0][3:]))
    assert joint["new"] > 10


@pytest.mark.parametrize("method", METHODS)
def test_a_shared_first_task_and_resuming_give_the_same_weights(cli, voc, method):
    config, options = class_config(method), ["model.decode_head.dropout_ratio=0.1"]
    cli(*train(config, voc, "whole", options=options))
    donor = class_config("rcil" if method == "rcil" else "finetune")
    cli(*train(donor, voc, "donor", "--until-task", 2, options=options))

    shared = ["--first-task", "donor/task_1.pth", "--resume"]
    out = cli(*train(config, voc, "steps", *shared, "--until-task", 2, options=options))
    assert "[1/3 car+bicycle]  iteration" not in out
    assert same_weights("steps/task_2.pth", "donor/task_2.pth") == (method == "rcil")
    shutil.rmtree("donor")
    *done, last = read_json("steps/tasks.json")["tasks"]
    for image in {image for task in done for image in task["train"]} - set(last["train"]):
        (voc / image).unlink()
        (voc / "SegmentationClass" / Path(image).with_suffix(".png").name).unlink()
    cli(*train(config, voc, "steps", *shared, options=options))

    assert same_weights("whole/task_3.pth", "steps/task_3.pth")
    whole, steps = read_json("whole/results.json"), read_json("steps/results.json")
    assert whole["matrix"] == steps["matrix"]
    assert (whole["shared_first_task"], steps["shared_first_task"]) == (False, True)


def test_another_first_task_is_refused_by_name(cli, voc, tmp_path):
    cli(*train(class_config("finetune"), voc, "donor", "--until-task", 2))

    def refusal(*options, method="mib", task=1):
        shared = ["--first-task", f"donor/task_{task}.pth"]
        return cli.error(*train(class_config(method), voc, "run", *shared, options=options))

    assert "is from task 2" in refusal(task=2)
    assert "split was 2-1, and is now 2-2" in refusal("scenario.split=2-2")
    assert "mode was overlapped, and is now disjoint" in refusal("scenario.mode=disjoint")
    assert "was car+bicycle, and is now bicycle+car" in refusal("scenario.order=[2,7,15,3]")
    assert "joint training" in refusal("scenario.joint=True")
    assert "model.backbone.depth was 18, and is now 34" in refusal("model.backbone.depth=34")
    assert "finetune and rcil have different networks" in refusal(method="rcil")
    assert "custom_hooks differ" in refusal("custom_hooks=[{'type':'EmptyCacheHook'}]")
    was_mixed = read_json("donor/results.json")["precision"][0] != "float32"
    assert "the precision was" in refusal(f"amp={not was_mixed}")
    assert "schedule.first.lr was 0.05" in refusal("schedule.first.lr=0.1")
    assert "seed was 0" in refusal("seed=1")
    listing = voc / "ImageSets/Segmentation/train.txt"
    listing.write_text(listing.read_text().partition("\n")[2])
    assert "other images" in refusal()
    assert not list(tmp_path.glob("run/*.pth"))


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_baseline_learns_domains_with_the_plain_cross_entropy(cli, cities, method):
    out = cli(*train(f"{method}/demo", cities, "run", "--until-task", 2, epochs=1))
    (line,) = (line for line in out.splitlines() if "[2/3 snowdale]  iteration 2/2" in line)
    terms = dict(term.split() for term in line.split("left  ")[1].split("  "))
    assert float(terms.pop("decode.loss_ce")) > 0
    expected = {
        "ewc": ["weights"],
        "ilt": ["logits", "features"],
        "plop": ["pod"],
        "rcil": ["spatial", "channel"],
    }
    assert list(terms) == [f"{method}.loss_{name}" for name in expected.get(method, ["logits"])]
    assert all(float(value) > 0 for value in terms.values())


def test_later_tasks_can_be_steadied(cli, cities):
    steps = []

    @HOOKS.register_module(force=True)
    class StepHook(Hook):
        def before_train(self, runner):
            optimizer = runner.optim_wrapper.optimizer
            rates = {p: group["lr"] for group in optimizer.param_groups for p in group["params"]}
            layers = runner.model.backbone.conv1, runner.model.classifier

            def note(*_):
                norm = torch.nn.utils.get_total_norm([value.grad for value in rates]).item()
                steps.append((norm, *(rates[layer.weight] for layer in layers)))

            optimizer.register_step_pre_hook(note)

    settings = ("freeze_norm=True", "max_grad_norm=0.01", "classifier_lr_mult=10")
    options = ["custom_hooks=[{'type':'StepHook'}]", *(f"schedule.later.{s}" for s in settings)]
    cli(*train(FINETUNE, cities, "run", "--until-task", 2, options=options, epochs=1))

    assert steps[0][0] > 0.1
    assert steps[0][1:] == (0.05, 0.05)
    assert steps[-1] == pytest.approx((0.01, 0.01, 0.1), rel=1e-3)
    first, second = weights("run", 1), weights("run", 2)
    assert first["backbone.bn1.running_mean"].any()
    for name in first:
        if "running" in name:
            assert first[name].equal(second[name])
    assert not first["backbone.bn1.weight"].equal(second["backbone.bn1.weight"])


def test_rcil_freezes_the_merged_branch_and_trains_the_other(cli, voc):
    bottlenecks = ["model.backbone.depth=50", "model.backbone.base_channels=4"]
    bottlenecks += ["model.decode_head.in_channels=128", "model.backbone.zero_init_residual=False"]
    cli(*train(class_config("rcil"), voc, "run", "--until-task", 2, options=bottlenecks, epochs=1))

    first, second = weights("run", 1), weights("run", 2)
    layers = [key.removesuffix(".b.conv.weight") for key in first if key.endswith(".b.conv.weight")]
    assert len(layers) == 16 + 3
    for layer in layers:

        def kernel(state, branch, layer=layer):
            scale = state[f"{layer}.{branch}.norm.weight"]
            scale = scale / (state[f"{layer}.{branch}.norm.running_var"] + 1e-5).sqrt()
            return state[f"{layer}.{branch}.conv.weight"] * scale.view(-1, 1, 1, 1)

        merged = (kernel(first, "a") + kernel(first, "b")) / 2
        torch.testing.assert_close(kernel(second, "a"), merged)
        assert not second[f"{layer}.a.norm.running_mean"].any()
        assert not first[f"{layer}.b.conv.weight"].equal(second[f"{layer}.b.conv.weight"])


def test_rcil_refuses_a_network_that_it_cannot_merge(cli, cities):
    options = ["model.backbone.norm_cfg={'type':'GN','num_groups':4}"]
    assert "with GroupNorm" in cli.error(*train("rcil/demo", cities, "run", options=options))


def test_two_losses_cannot_both_replace_the_tasks(cli, voc):
    both = ["continual_losses.mib.type=MiBLoss"]
    error = cli.error(*train(class_config("vdfd"), voc, "run", options=both, epochs=1))
    assert "vdfd and mib each replace" in error


def test_an_auxiliary_head_grows_too(cli, voc):
    head = dict(type="FCNHead", in_channels=64, in_index=2, channels=8)
    cli(*train(class_config("vdfd"), voc, "run", options=[f"model.auxiliary_head={head}"]))
    assert len(weights("run", 3)["auxiliary_head.conv_seg.weight"]) == 5
