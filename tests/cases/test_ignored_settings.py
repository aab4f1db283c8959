"""A valid setting takes effect. An unsupported one is refused by name, never dropped."""

from pathlib import Path

import numpy as np
import torch
from case_support import (
    assert_refusal,
    assert_success,
    have_equal_weights,
    list_masks,
    load_checkpoint,
    make_config,
    make_mmseg_config,
    read_class_scores,
    read_pixels,
    run_command,
    run_function,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
)
from PIL import Image

import vdfd_seg

CUSTOM_LOSS_MODULE = """
from mmseg.registry import MODELS

from vdfd_seg.models import ContinualLoss


@MODELS.register_module()
class ActivationPenalty(ContinualLoss):
    taps = ("decoder",)

    def forward(self, record):
        return {"activation_l2": record.features["decoder"].float().square().mean()}
"""


def flatten_tensors(value, path="memory"):
    """Return the floating-point tensors in the nested container `value`, by dotted path."""
    if isinstance(value, torch.Tensor):
        return {path: value} if value.is_floating_point() else {}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    tensors = {}
    for key, child in value.items() if isinstance(value, dict) else ():
        tensors |= flatten_tensors(child, f"{path}.{key}")
    return tensors


def test_class_named_by_ignore_index_is_not_scored():
    write_dataset("north")
    config = make_mmseg_config(ignore_index=0)
    config["model"]["decode_head"]["ignore_index"] = config["val_evaluator"]["ignore_index"] = 0
    write_config("config.py", config)

    result = run_command("train config.py --work-dir run")

    if result.exit_code:
        assert_refusal(result, "ignore_index")
    else:
        assert read_class_scores("run").get("background") is None


def test_top_level_test_cfg_is_applied_or_refused():
    write_dataset("north")
    sliding_window = dict(mode="slide", crop_size=(16, 16), stride=(8, 8))
    config = make_mmseg_config()
    write_config("config.py", config | dict(test_cfg=sliding_window))
    config["model"]["test_cfg"] = sliding_window
    write_config("reference.py", config)

    result = run_command("train config.py --work-dir run --epochs 15")

    if result.exit_code:
        assert_refusal(result, "test_cfg")
    else:
        run_setup_command("train reference.py --work-dir reference --epochs 15")
        assert read_class_scores("run") == read_class_scores("reference")


def test_class_weight_is_applied_to_masks_with_void_pixels():
    write_dataset("north")
    for path in list_masks("north"):
        mask = read_pixels(path)
        mask[::8] = 255
        Image.fromarray(mask).save(path)
    loss = dict(type="CrossEntropyLoss", class_weight=[0.5, 1.0, 2.0])
    write_config("weighted.py", make_config(model=dict(decode_head=dict(loss_decode=loss))))
    write_config("unweighted.py", make_config())

    result = run_command("train weighted.py --work-dir weighted")

    assert_success(result)
    run_setup_command("train unweighted.py --work-dir unweighted")
    assert not have_equal_weights("weighted/task_1.pth", "unweighted/task_1.pth")


def test_privacy_noise_covers_all_data_dependent_memory_or_is_refused():
    """A tensor is data-dependent if it differs between the runs on `north` and on `south`."""
    train_first_task()
    write_dataset("south", seed=1)

    result = run_command("train config.py --work-dir noisy --cfg-options custom_hooks.1.noise=100")

    if result.exit_code:
        assert_refusal(result, "noise")
        return
    run_setup_command("train config.py --data-root south --work-dir second")
    north, south, noisy = (
        flatten_tensors(load_checkpoint(f"{directory}/task_1.pth")["memory"])
        for directory in ("first", "second", "noisy")
    )
    weights = load_checkpoint("noisy/task_1.pth")["state_dict"].values()
    unprotected_paths = [
        path
        for path, tensor in noisy.items()
        if path in north
        and torch.equal(tensor, north[path])
        and not torch.equal(tensor, south[path])
        and not any(torch.equal(tensor, weight) for weight in weights)
    ]
    assert unprotected_paths == []


def test_custom_loss_term_without_loss_in_its_name_is_applied_or_refused(monkeypatch):
    write_dataset("north", domain="a")
    write_dataset("north", domain="b", seed=1)
    Path("custom_loss.py").write_text(CUSTOM_LOSS_MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    config = make_config(method="finetune")
    write_config("finetune.py", config)
    config["custom_imports"] = dict(imports=["custom_loss"])
    config["continual_losses"] = dict(penalty=dict(type="ActivationPenalty"))
    write_config("custom.py", config)

    result = run_command("train custom.py --work-dir custom")

    if result.exit_code:
        assert_refusal(result, "activation_l2")
    else:
        run_setup_command("train finetune.py --work-dir finetune")
        is_ignored = have_equal_weights("custom/task_2.pth", "finetune/task_2.pth")
        assert not is_ignored, "The term activation_l2 has no effect on the weights."


def test_python_options_accept_a_numpy_scalar():
    write_dataset("north")
    write_config("config.py", make_config())
    options = {"schedule.later.lr": np.float64(0.01)}

    result = run_function(lambda: vdfd_seg.train("config.py", work_dir="run", options=options))

    assert_success(result)
    assert load_checkpoint("run/task_1.pth")["config"]["schedule"]["later"]["lr"] == 0.01
