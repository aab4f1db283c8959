"""iCaRL, GD and their coreset, against their definitions."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import classify, read_checkpoint, read_json
from mmengine.hooks import Hook
from mmseg.registry import HOOKS, MODELS
from PIL import Image
from test_classification import CLASS_INCREMENTAL, batch_of, open_run

from vdfd_seg.engine import load_config, make_plan
from vdfd_seg.methods.coreset import herding, reservoir
from vdfd_seg.methods.gd import GDLoss
from vdfd_seg.models import ForwardRecord
from vdfd_seg.scenarios import Task


def coreset_of(run, task, method="icarl"):
    return read_checkpoint(f"{run}/task_{task}.pth")["memory"][method]["coreset"]


@pytest.mark.parametrize("seed", range(5))
def test_herding_is_icarls_algorithm(seed):
    features = torch.randn(30, 5, generator=torch.Generator().manual_seed(seed))
    unit, chosen = F.normalize(features.double()), []
    for _ in range(12):
        gaps = {i: (unit[[*chosen, i]].mean(0) - unit.mean(0)).norm() for i in range(30)}
        chosen.append(min(set(gaps) - set(chosen), key=gaps.get))
    assert herding(features, None, None, 12).tolist() == chosen


def test_a_reservoir_keeps_every_image_of_the_stream_equally_often():
    torch.manual_seed(0)
    kept = Counter()
    for _ in range(2000):
        held = []
        for seen, new in ((0, 3), (3, 7), (10, 10)):
            pool = [*held, *range(seen, seen + new)]
            held = [pool[index] for index in reservoir(len(held), seen, new, size=5)]
        assert len(set(held)) == 5
        kept.update(held)
    assert [kept[image] / 2000 for image in range(20)] == pytest.approx([0.25] * 20, abs=0.04)


@pytest.mark.parametrize("sampler", ["entropy", "plane_distance", "herding"])
def test_the_coreset_holds_each_classes_best_and_gives_up_its_last(cli, folders, sampler):
    options = ["custom_hooks.0.size=8", f"custom_hooks.0.sampler={sampler}"]
    cli(*classify("gd", folders, "run", "--no-amp", "--until-task", 2, options=options))

    experiment, _, model = open_run("run", 1)
    images = make_plan(experiment).tasks[0].train[12:]
    inputs, labels = batch_of(experiment, model, images)
    record = model.observe(inputs, labels, taps=["pooled"])
    ranking = {
        "entropy": (-torch.distributions.Categorical(logits=record.logits).entropy()).argsort(),
        "plane_distance": (record.features["pooled"] @ model.head.weight[1]).argsort(),
        "herding": herding(record.features["pooled"].detach(), None, None, 4),
    }[sampler]
    best = np.stack([Image.open(folders / images[index]) for index in ranking[:4]])
    (first, first_labels), (second, second_labels) = (coreset_of("run", n, "gd") for n in (1, 2))
    assert first_labels.tolist() == [0] * 4 + [1] * 4
    assert second_labels.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert (first[4:].numpy() == best).all()
    assert (second[2:4].numpy() == best[:2]).all()


def test_icarl_replays_its_coreset_and_predicts_the_nearest_mean(cli, folders):
    shown = Counter()

    @HOOKS.register_module(force=True)
    class LabelsHook(Hook):
        def after_train_iter(self, runner, data_batch, **_):
            if runner.model.task.number == 2:
                shown.update(data_batch["data_samples"].tolist())

    hooks = "custom_hooks=[{'type':'CoresetHook','size':8},{'type':'LabelsHook'}]"
    options = [hooks, CLASS_INCREMENTAL]
    cli(*classify("icarl", folders, "run", "--no-amp", "--until-task", 2, options=options))
    assert shown == {0: 3 * 4, 1: 3 * 4, 2: 3 * 12, 3: 3 * 12}

    experiment, checkpoint, model = open_run("run", 2)

    def features(inputs):
        return F.normalize(model.backbone(inputs)[0].mean(dim=(2, 3)))

    stored = model.data_preprocessor(dict(inputs=coreset_of("run", 2)[0].permute(0, 3, 1, 2)))
    means = F.normalize(features(stored["inputs"]).view(4, 2, -1).mean(dim=1))
    torch.testing.assert_close(checkpoint.memory["icarl"]["means"], means)
    inputs, labels = batch_of(experiment, model, checkpoint.evaluation.scored_after(2))
    correct = torch.cdist(features(inputs), means).argmin(dim=1) == labels
    assert read_json("run/results.json")["final"] == pytest.approx(
        100 * correct.float().mean().item()
    )

    shared = ["--first-task", "run/task_1.pth"]
    error = cli.error(*classify("gd", folders, "other", "--no-amp", *shared, options=options[1:]))
    assert "ICaRLLoss trains the first task in its own way" in error


def test_gd_balances_the_head_alone_after_distilling(cli, folders, monkeypatch):
    seen, starts, join = {}, [], GDLoss.join_optimizer

    def note_start(loss, optimizer):
        starts.append(optimizer.param_groups[0]["params"][0].clone())
        join(loss, optimizer)

    monkeypatch.setattr(GDLoss, "join_optimizer", note_start)

    @HOOKS.register_module(force=True)
    class BalancingHook(Hook):
        def before_train(self, runner):
            seen["lr"] = runner.optim_wrapper.get_lr()["lr"][-1]
            seen["balance"] = runner.model.losses["gd"]._class_weights
            seen["weights"] = {n: p.clone() for n, p in runner.model.network.named_parameters()}

    hooks = "custom_hooks=[{'type':'CoresetHook','size':8},{'type':'BalancingHook'}]"
    out = cli(*classify("gd", folders, "run", options=[hooks], epochs=10))

    stages = dict(re.findall(r"\[3/3 e\+f]  (\w+) iteration 1/(\d+)", out))
    assert stages == {"expert": "30", "distillation": "36", "balancing": "4"}
    recipe = read_json("run/results.json")["recipe"]
    assert seen["lr"] == pytest.approx(
        0.1 * recipe["schedule.later.lr"] * recipe["schedule.later.classifier_lr_mult"]
    )
    after, earlier = (read_checkpoint(f"run/task_{task}.pth")["state_dict"] for task in (3, 2))
    assert [n for n, value in seen["weights"].items() if not value.equal(after[n])] == [
        "head.weight"
    ]
    # Two stored images of each old class, and twelve of each new one, in 32.
    assert seen["balance"].tolist() == pytest.approx(
        [32 / 6 / count for count in [2] * 4 + [12] * 2]
    )
    expert_start, distillation_start = starts[-3:-1]
    assert expert_start.equal(earlier["backbone.stem.weight"])
    assert distillation_start.equal(expert_start)
    assert not after["backbone.stem.weight"].equal(earlier["backbone.stem.weight"])


def random_record(heads=()):
    torch.manual_seed(0)
    task = Task(
        number=3, name="", train=[], held_out=[], classes=[*range(7)], old_classes=5, heads=[*heads]
    )

    def record(outputs, **more):
        logits, labels = torch.randn(4, outputs, requires_grad=True), torch.tensor([0, 4, 5, 6])
        return ForwardRecord(
            inputs=None, labels=labels, encoded=[], logits=logits, features={}, task=task, **more
        )

    teacher = record(5)
    return record(7, observe_teacher=lambda _: teacher), record(7)


def divergence(student, teacher):
    return F.kl_div((student / 2).log_softmax(1), (teacher / 2).softmax(1), reduction="batchmean")


def assert_same_gradient(terms, expected, logits):
    ours, theirs = (torch.autograd.grad(one, logits)[0] for one in (sum(terms.values()), expected))
    torch.testing.assert_close(ours, theirs)


def test_gds_objective():
    (record, expert), loss = random_record(), GDLoss()
    weights = torch.tensor([3, 3, 3, 3, 3, 0.5, 0.5])
    loss._expert, loss._class_weights = lambda _: expert, weights
    loss._labels_shown = torch.zeros(7, dtype=torch.long)
    logits, labels = record.logits, record.labels
    expected = (weights[labels] * -logits.log_softmax(1)[range(4), labels]).mean()
    expected += 4 * 5 / 7 * divergence(logits[:, :5], record.teacher.logits)
    expected += 4 * 2 / 7 * divergence(logits[:, 5:], expert.logits[:, 5:])
    assert_same_gradient(loss(record), expected, logits)


def test_icarls_objective():
    record, _ = random_record()
    chances = record.logits.sigmoid()
    is_new_class = record.labels[:, None] == torch.tensor([5, 6])
    targets = torch.cat([record.teacher.logits.sigmoid().detach(), is_new_class], dim=1)
    expected = -(targets * chances.log() + (1 - targets) * (1 - chances).log()).sum() / 4
    assert_same_gradient(MODELS.build(dict(type="ICaRLLoss"))(record), expected, record.logits)


def test_lwf_distils_each_old_head_by_itself():
    record, _ = random_record(heads=[3, 2, 2])
    student, teacher = record.logits, record.teacher.logits
    expected = divergence(student[:, :3], teacher[:, :3])
    expected += divergence(student[:, 3:5], teacher[:, 3:])
    loss = MODELS.build(load_config("lwf/cifar100_20-split").continual_losses.lwf)
    assert_same_gradient(loss(record), expected, student)


def test_a_comparison_counts_the_stored_images_and_plots_bwt(cli, folders):
    cli(*classify("icarl", folders, "icarl", options=["custom_hooks.0.size=8"], epochs=1))
    cli(*classify("vdfd", folders, "vdfd", epochs=1))
    cli("compare", "icarl", "vdfd", "--out", "out")
    with Path("out/cost.csv").open() as file:
        stored = {row["Method"]: row["Stored images"] for row in csv.DictReader(file)}
    assert stored == {"icarl": "8", "vdfd": "0"}
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "ACC on everything seen so far" in page
    assert "BWT after each task" in page
    assert "Predictions" not in page
