"""Each baseline against values from its authors' code, with the weights of the shipped configs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import nn

from vdfd_seg.engine import load_config, read_config
from vdfd_seg.methods import plop, terms
from vdfd_seg.methods.rcil import TwoBranches
from vdfd_seg.models import ForwardRecord
from vdfd_seg.models.pixel_losses import unbiased_cross_entropy
from vdfd_seg.scenarios import Task

CONFIGS = {"voc": "voc_15-1", "ade": "ade20k_100-50", "cityscapes": "cityscapes_1-1"}


@pytest.fixture
def reference(shared):
    def load(name):
        arrays = np.load(shared / f"reference/{name}.npz")
        values = {key: torch.from_numpy(array) for key, array in arrays.items()}
        for key, value in values.items():
            value.requires_grad_(key.startswith("student") or key == "x")
        return {key: value.long() if "labels" in key else value for key, value in values.items()}

    return load


def assert_matches(ours, theirs):
    torch.testing.assert_close(
        ours.double(), theirs.double(), rtol=0, atol=1e-5 * theirs.abs().max().item()
    )


def assert_loss_matches(loss, student, their_loss, their_gradient):
    assert_matches(loss, their_loss)
    (gradient,) = torch.autograd.grad(loss, student, retain_graph=True, materialize_grads=True)
    assert_matches(gradient, their_gradient)


def task_of(old, classes):
    return Task(
        number=2, name="", train=[], held_out=[], classes=list(range(classes)), old_classes=old
    )


def shipped_loss(method, dataset):
    return MODELS.build(load_config(f"{method}/{CONFIGS[dataset]}").continual_losses[method])


def record_of(values, taps):
    """The reference's maps as a forward pass. Its pixel logits are unrelated to its last map."""
    task = task_of(values["teacher_5"].shape[1], values["student_5"].shape[1])

    def side(name):
        logits = values[f"{name}_5"]
        return ForwardRecord(
            inputs=None,
            labels=values.get("labels", torch.zeros_like(logits[:, 0]).long()),
            encoded=[],
            logits=logits,
            features={tap: values[f"{name}_{index}"] for tap, index in taps.items()},
            task=task,
        )

    teacher = side("teacher")
    student = replace(side("student"), observe_teacher=lambda _: teacher)
    if "student" in values:
        vars(student)["full_logits"] = values["student"]
        vars(teacher)["full_logits"] = values["teacher"]
    return student


def in_order(taps):
    return {tap: index for index, tap in enumerate(taps)}


def test_unbiased_cross_entropy(reference):
    values = reference("unbiased_ce")
    loss = unbiased_cross_entropy(values["student"], values["labels"], int(values["n_old"]))
    assert_loss_matches(loss, values["student"], values["loss"], values["grad"])


@pytest.mark.parametrize(
    ("name", "term"),
    [("plain_kd", terms.distillation), ("unbiased_kd", terms.unbiased_distillation)],
)
def test_distillation(reference, name, term):
    values = reference(name)
    loss = term(values["student"], values["teacher"])
    assert_loss_matches(loss, values["student"], values["loss"], values["grad"])


@pytest.mark.parametrize("iteration_count", [360, 10_000])  # VOC's shortest task has 360.
def test_background_initialisation(reference, iteration_count):
    values, classifier = reference("mib_init"), nn.Conv2d(6, 7, 1).requires_grad_(False)
    classifier.weight[:5, :, 0, 0], classifier.bias[:5] = values["weight_old"], values["bias_old"]
    terms.start_from_background(classifier, task_of(5, 7), iteration_count)
    assert_matches(classifier.weight.flatten(1), values["weight"])
    assert_matches(classifier.bias, values["bias"])


def test_rcil_keeps_its_biases_at_the_published_task_length():
    classifier = nn.Conv2d(6, 7, 1)
    expected = classifier.bias.clone()
    terms.start_from_background(classifier, task_of(5, 7), 360, bias=False)
    assert classifier.bias.equal(expected)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("iteration_count", "margin"), [(60, 2.5), (240, 1.0)])
def test_a_short_task_splits_the_background_with_a_margin(iteration_count, margin, bias):
    classifier, features = nn.Conv2d(6, 7, 1).requires_grad_(False), torch.randn(6, 4, 4)
    expected_probabilities = classifier(features)[:5].softmax(dim=0)

    terms.start_from_background(classifier, task_of(5, 7), iteration_count, bias=bias)

    logits = classifier(features)
    assert_matches(logits[0] - logits[5:], torch.full((2, 4, 4), margin))
    assert_matches(logits.softmax(dim=0)[1:5], expected_probabilities[1:])


@pytest.mark.parametrize("dataset", ["voc", "cityscapes"])
def test_local_pod(reference, dataset):
    values, loss = reference(f"local_pod_{dataset}"), shipped_loss("plop", dataset)
    loss.thresholds = torch.ones(int(values["n_current"]))
    pod = loss(record_of(values, in_order(loss.taps)))["loss_pod"]
    for tap in range(6):
        assert_loss_matches(pod, values[f"student_{tap}"], values["loss"], values[f"grad_{tap}"])


@pytest.mark.parametrize("name", ["voc", "edge", "ade"])
def test_pseudo_labels(reference, name):
    values = reference(f"pseudo_labels_{name}")
    teacher, labels, student = values["teacher"], values["labels"], values["student"]
    classes = student.shape[1]
    assert_matches(plop.uncertainty(teacher, classes)[1], values["uncertainty"])
    thresholds = plop.entropy_thresholds(plop.uncertainty_histograms(teacher, labels, classes))
    assert_matches(thresholds, values["thresholds"])
    new_labels, factors = plop.pseudo_labels(teacher[:2], labels[:2], thresholds)
    assert new_labels.equal(values["pseudo_labels"])
    assert_matches(factors, values["factor"])
    loss = plop.pseudo_label_loss(student, teacher[:2], labels[:2], thresholds)
    assert_loss_matches(loss, student, values["loss"], values["grad"])


@pytest.mark.parametrize("dataset", CONFIGS)
def test_rcil_distillation(reference, dataset):
    values, loss = reference(f"rcil_distill_{dataset}"), shipped_loss("rcil", dataset)
    ours = loss(record_of(values, in_order(loss.taps)))
    for kind in ("spatial", "channel"):
        for tap in range(6):
            theirs = values[f"loss_{kind}"], values[f"grad_{kind}_{tap}"]
            assert_loss_matches(ours[f"loss_{kind}"], values[f"student_{tap}"], *theirs)


def test_rcil_branches(reference, monkeypatch):
    values = reference("rcil_merge")
    layer = TwoBranches(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)).eval()
    for name, branch in layer.named_children():
        state = {
            "conv.weight": values[f"{name}_weight"],
            "conv.bias": values.get(f"{name}_bias", torch.zeros(4)),
            "norm.weight": values[f"{name}_gamma"].abs() + values["eps"],  # in-place ABN's scale
            "norm.bias": values[f"{name}_beta"],
            "norm.running_mean": values[f"{name}_mean"],
            "norm.running_var": values[f"{name}_var"],
        }
        branch.load_state_dict(state, strict=False)
    assert_matches(layer(values["x"]), values["y_before"])

    layer.merge()
    kernel, bias = layer.a.folded()
    assert_matches(kernel, values["merged_weight"])
    assert_matches(bias, values["merged_bias"])
    after = layer(values["x"])
    assert_matches(after, values["y_after"])
    assert_matches(torch.autograd.grad(after.sum(), values["x"])[0], values["grad_after"])

    layer.train().b.eval()
    monkeypatch.setattr(torch, "rand", lambda *shape, **_: values["draw"].view(shape))
    assert_matches(layer(values["x"]), values["y_droppath"])


@pytest.mark.parametrize("method", ["lwf", "ilt", "mib", "plop", "rcil"])
def test_whole_objective(reference, method):
    values, loss = reference("objectives"), shipped_loss(method, "voc")
    if method == "mib":  # The reference has the preset's weight, not that of VOC 15-1.
        loss = MODELS.build(read_config("_base_/methods/mib")["continual_losses"]["mib"])
    record = record_of(values, {"stage4": 3} if method == "ilt" else in_order(loss.taps))
    model = nn.ModuleDict({"classifier": nn.Conv2d(1, 7, 1)})
    model.teacher, model.iteration_count = None, 360
    loss.begin_task(model, record.task)
    histograms = plop.uncertainty_histograms(values["teacher"], values["labels"], classes=7)
    loss.thresholds = plop.entropy_thresholds(histograms)
    objective = sum(loss(record).values())
    if not loss.replaces_task_loss:
        objective += head_loss(values)
    theirs = values[f"loss_{method}"], values[f"grad_{method}"]
    assert_loss_matches(objective, values["student"], *theirs)


def head_loss(values):
    head = load_config("finetune/voc_15-1").model.decode_head
    return MODELS.build(head.loss_decode)(values["student"], values["labels"], ignore_index=255)


def test_fine_tunings_objective(reference):
    values = reference("objectives")
    assert_loss_matches(head_loss(values), values["student"], values["loss_ft"], values["grad_ft"])


@pytest.mark.parametrize("shape", [(8, 16), (16, 8), (13, 10), (3, 5), (1, 1)])
def test_local_pod_covers_wide_tall_and_tiny_maps(shape):
    gap = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    means = []
    for cuts in (cuts for cuts in (1, 2, 4) if cuts <= min(shape)):
        height, width = shape[0] // cuts, shape[1] // cuts
        for top in range(0, cuts * height, height):
            for left in range(0, cuts * width, width):
                tile = gap[:, :, top : top + height, left : left + width]
                means += [tile.mean(dim=2).flatten(1), tile.mean(dim=3).flatten(1)]
    assert_matches(plop.local_pod(gap), torch.cat(means, dim=1).norm(dim=1).mean())


def test_thresholds_are_finite_where_the_released_ones_are_not():
    histograms = torch.zeros(4, 100, dtype=torch.long)
    histograms[0, 50] = 2  # Half of it is R₂ = 1, and bin 2 is empty: 0/0.
    histograms[1, :3] = 3300  # No bin holds half, and the search ends at 0/0,
    histograms[2, :3] = 10_000  # at +∞,
    histograms[3, 98] = 4  # and at −∞.
    assert plop.entropy_thresholds(histograms).tolist() == pytest.approx([0.02, 1, 1, 0.001])


def test_a_crop_of_only_a_new_class_is_learned_at_full_weight():
    student, teacher = torch.randn(1, 4, 5, 5), torch.randn(1, 3, 5, 5)
    labels = torch.full((1, 5, 5), 3)
    loss = plop.pseudo_label_loss(student, teacher, labels, torch.full((4,), 1e-3))
    assert_matches(loss, F.cross_entropy(student, labels))
