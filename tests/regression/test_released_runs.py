"""Work directories of format 1 open, and give the results that their release gave.

Training amplifies the rounding differences between CPUs and between versions of torch, so each
comparison covers only a few iterations from a stored state, or from the seed.
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_checkpoint, read_json
from PIL import Image
from released_runs import (
    ALL_RUNS,
    EXTENDED_RUNS,
    METHODS_BY_SCENARIO,
    OVERRIDES,
    PREDICTION_INPUTS,
    REMAINING_ITERATION_COUNT,
    SEGMENTATION_RUNS,
    SHORT_CLASS_TASK_RUNS,
    TRAINED_RUNS,
    extend_run,
    list_checkpoints,
    resume_after_first_task,
    resume_from_snapshot,
    train_run,
)
from torch.utils._pytree import keystr, tree_leaves_with_path

from vdfd_seg.core import TaskMemory
from vdfd_seg.methods import terms as loss_terms

pytestmark = pytest.mark.usefixtures("archive")

SEQUENTIAL_RUNS = [name for name in TRAINED_RUNS if not name.endswith("/joint")]
CLASSIFIER_BIAS = "decode_head.conv_seg.bias"
SCORE_TOLERANCE = 0.5  # percentage points; one pixel moves the IoU of a class by up to 0.2
LOSS_TOLERANCE = 2e-3  # relative to the maximum of the expected term
TENSOR_TOLERANCE = 1e-3  # relative to the norm of the expected tensor


@pytest.fixture
def zero_background_margin(monkeypatch):
    """Initialize new classes as the release did, so that all else compares with the archive."""
    monkeypatch.setattr(loss_terms, "MAX_BACKGROUND_MARGIN", 0)


def flatten_values(tree):
    return {keystr(path): value for path, value in tree_leaves_with_path(tree)}


def assert_same_losses(actual, expected):
    assert [terms.keys() for terms in actual] == [terms.keys() for terms in expected]
    for term in set().union(*expected):
        actual_curve, expected_curve = (
            np.array([terms.get(term, 0) for terms in losses]) for losses in (actual, expected)
        )
        tolerance = LOSS_TOLERANCE * np.abs(expected_curve).max() + 1e-9
        np.testing.assert_allclose(actual_curve, expected_curve, atol=tolerance, err_msg=term)


def assert_same_results(actual_file, expected_file):
    """Compare every key of the expected file but the seconds. Later formats may add keys."""
    actual, expected = (
        flatten_values({**read_json(file), "seconds": None})
        for file in (actual_file, expected_file)
    )
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=SCORE_TOLERANCE)


def read_tensors(file):
    """Return the weights and the method's memory, without what an SVD leaves arbitrary.

    VDFD's factors have arbitrary signs, so their products replace them. The gradient of the
    classifier's bias is an identity matrix, whose top singular vector is decided by rounding.
    """
    checkpoint = read_checkpoint(file)
    weights = checkpoint["state_dict"]
    for memory in checkpoint["memory"].get("vdfd", []):
        gradients = {name: left @ right for name, left, right in TaskMemory(**memory).factors()}
        if CLASSIFIER_BIAS in gradients:
            (gradient,) = gradients.pop(CLASSIFIER_BIAS)
            memory["offset"] -= weights[CLASSIFIER_BIAS][: len(gradient)] @ gradient
        memory["gradients"] = torch.cat([gradient.flatten() for gradient in gradients.values()])
        del memory["left"], memory["right"]
    return flatten_values([weights, checkpoint["memory"]])


def assert_same_tensors(actual_file, expected_file):
    actual, expected = read_tensors(actual_file), read_tensors(expected_file)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            assert actual[key].shape == value.shape, key
            error = (actual[key] - value).norm()
            assert error <= TENSOR_TOLERANCE * value.norm() + 1e-6, key
        else:
            assert np.array_equal(actual[key], value), key


def assert_same_run(work_directory, name):
    expected_checkpoint = list_checkpoints(f"finished/{name}")[-1]
    assert_same_tensors(f"{work_directory}/{expected_checkpoint.name}", expected_checkpoint)
    assert_same_results(f"{work_directory}/results.json", f"finished/{name}/results.json")


def read_class_names(output_directory):
    """Return each predicted mask as an array of class names."""
    masks = Path(output_directory, "masks")
    class_names = np.array(read_json(masks / "legend.json")["classes"])
    return {
        file.relative_to(masks): class_names[np.asarray(Image.open(file))]
        for file in masks.rglob("*.png")
    }


def read_table_numbers(file):
    """Return the rows of a comparison's table without their labels, and NaN for an empty cell."""
    _, *rows = csv.reader(Path(file).read_text(encoding="utf-8-sig").splitlines())
    return [[float(cell or "nan") for cell in row[1:]] for row in rows]


@pytest.mark.parametrize("name", [*TRAINED_RUNS, "adopted/vdfd"])
def test_each_checkpoint_evaluates_to_its_stored_scores(cli, name):
    results = read_json(f"finished/{name}/results.json")
    checkpoints = list_checkpoints(f"finished/{name}")
    for checkpoint, overall in zip(checkpoints, results["curve"], strict=True):
        output = cli("test", f"finished/{name}/resolved_config.py", checkpoint, "--json")
        assert json.loads(output)["overall"] == pytest.approx(overall, abs=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", SEGMENTATION_RUNS)
def test_a_checkpoint_predicts_the_stored_masks(cli, name):
    cli("predict", list_checkpoints(f"finished/{name}")[-1], PREDICTION_INPUTS, "--out", "out")
    actual, expected = read_class_names("out"), read_class_names(f"expected/{name}")
    assert actual.keys() == expected.keys()
    assert np.mean([actual[file] == expected[file] for file in expected]) > 0.999


@pytest.mark.parametrize("name", TRAINED_RUNS)
def test_a_new_run_starts_with_the_stored_plan_and_losses(name):
    losses = train_run(name, "run", interrupt_after=4)
    assert_same_losses(losses, read_json(f"expected/{name}/losses.json")[:4])
    actual_plan, expected_plan = (
        flatten_values(read_json(f"{directory}/tasks.json"))
        for directory in ("run", f"finished/{name}")
    )
    assert actual_plan.items() >= expected_plan.items()


@pytest.mark.parametrize("name", TRAINED_RUNS)
@pytest.mark.usefixtures("zero_background_margin")
def test_a_run_resumes_from_its_snapshot(name):
    losses = resume_from_snapshot(name, "run")
    expected_losses = read_json(f"expected/{name}/losses.json")
    assert_same_losses(losses, expected_losses[-REMAINING_ITERATION_COUNT:])
    assert_same_run("run", name)


@pytest.mark.parametrize("name", SEQUENTIAL_RUNS)
@pytest.mark.usefixtures("zero_background_margin")
def test_a_run_resumes_from_its_first_checkpoint(name):
    losses = resume_after_first_task(name, "run")
    first_task_length = read_json(f"finished/{name}/results.json")["iterations"][0]
    assert_same_losses(losses, read_json(f"expected/{name}/losses.json")[first_task_length:])
    assert_same_run("run", name)


@pytest.mark.parametrize("name", SHORT_CLASS_TASK_RUNS)
@pytest.mark.parametrize("resume", [resume_after_first_task, resume_from_snapshot])
def test_a_short_class_task_gives_the_overridden_losses_and_scores(name, resume):
    losses, expected = resume(name, "run"), read_json(OVERRIDES)[f"{name}/{resume.__name__}"]
    assert_same_losses(losses, expected["losses"])
    class_ious = read_json("run/results.json")["per_class"][-1]
    assert class_ious == pytest.approx(expected["class_ious"], abs=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", EXTENDED_RUNS)
def test_a_checkpoint_extends_with_the_stored_losses_and_scores(name):
    losses = extend_run(name, "run")
    assert_same_losses(losses, read_json(f"expected/{name}/extension_losses.json"))
    assert_same_results("run/results.json", f"expected/{name}/extension_results.json")


@pytest.mark.parametrize(("scenario", "methods"), METHODS_BY_SCENARIO.items())
def test_runs_compare_to_the_stored_table(cli, scenario, methods):
    cli("compare", *(f"finished/{scenario}/{method}" for method in methods), "--out", "out")
    actual, expected = map(read_table_numbers, ("out/table.csv", f"expected/{scenario}/table.csv"))
    assert len(actual) == len(methods)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("name", sorted({*ALL_RUNS} - {*TRAINED_RUNS}))
def test_an_extended_or_adopted_run_is_reported_with_its_stored_score(cli, name):
    final = read_json(f"finished/{name}/results.json")["final"]
    assert f"{final:.2f}" in cli("compare", f"finished/{name}", "--out", "out")


def test_a_new_run_shares_a_stored_first_task_and_compares_with_stored_runs(cli):
    train_run("domains/vdfd", "run", first_task="finished/domains/finetune/task_1.pth")
    assert_same_tensors("run/task_2.pth", "finished/domains/vdfd/task_2.pth")
    cli("compare", "finished/domains/finetune", "run", "--out", "out")
    assert len(read_table_numbers("out/table.csv")) == 2
