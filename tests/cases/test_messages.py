"""A message states only what is true, and an error message names the actual cause."""

import re
from pathlib import Path

import cv2
import numpy as np
from case_support import (
    SetupError,
    assert_refusal,
    assert_success,
    list_masks,
    make_config,
    make_sample,
    read_class_scores,
    read_pixels,
    read_results,
    run_command,
    run_setup_command,
    train_cityscapes_task,
    train_first_task,
    write_config,
    write_dataset,
)
from PIL import Image


def train_and_extend():
    """Train first/task_1.pth on `north`, and extend it to extended/task_2.pth on `south`."""
    train_first_task()
    write_dataset("south", seed=1)
    run_setup_command(
        "extend first/task_1.pth --data-root south --old-data north --work-dir extended"
    )


def test_scoring_an_extended_checkpoint_does_not_report_existing_files_as_missing():
    train_and_extend()

    result = run_command("test first/resolved_config.py extended/task_2.pth")

    reported_paths = re.findall(r"(\S+) is missing", result.stderr)
    assert [path for path in reported_paths if Path(path).exists()] == []
    if result.exit_code:
        assert_refusal(result, "south", "--data-root", "resolved_config.py")


def test_scoring_an_extended_checkpoint_does_not_report_unchanged_classes_as_changed():
    train_and_extend()

    result = run_command("test first/resolved_config.py extended/task_2.pth --data-root south")

    assert_success(result)
    lines = (result.stdout + result.stderr).splitlines()
    assert [line for line in lines if "metainfo" in line or "not set" in line] == []


def test_compare_does_not_attribute_a_setting_to_a_run_without_it():
    write_dataset("north", domain="a")
    write_dataset("north", domain="b", seed=1)
    write_config("config.py", make_config(method="finetune", schedule_name="camvid"))
    for name, option in (
        ("joint", "scenario.joint=True"),
        ("norm_3", "schedule.later.max_grad_norm=3"),
        ("norm_5", "schedule.later.max_grad_norm=5"),
    ):
        run_setup_command(f"train config.py --work-dir {name} --cfg-options {option}")

    assert_success(run_command("compare joint norm_3 norm_5 --out comparison"))

    # Each value belongs to one run, so "the others" would include the joint run.
    report = Path("comparison/report.html").read_text()
    assert re.findall(r"\b[35] for (?:the others|[^;.<]*joint)", report) == []


def test_custom_imports_error_names_the_missing_dependency(monkeypatch):
    write_dataset("north")
    Path("custom_module.py").write_text("import absent_dependency\n")
    monkeypatch.syspath_prepend(Path.cwd())
    write_config("config.py", make_config(custom_imports=dict(imports=["custom_module"])))

    assert_refusal(run_command("train config.py --work-dir run"), "absent_dependency")


def test_predict_does_not_report_a_valid_video_as_a_corrupt_image():
    train_first_task()
    writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, (32, 32))
    if not writer.isOpened():
        raise SetupError("OpenCV has no mp4v encoder.")
    for seed in range(3):
        writer.write(make_sample(np.random.default_rng(seed))[0])
    writer.release()

    result = run_command("predict first/task_1.pth clip.mp4 --out predicted")

    if result.exit_code:
        assert_refusal(result, "video")
    else:
        assert any(Path("predicted").rglob("*clip*"))


def test_extend_recognizes_cityscapes_label_ids_in_ann_dir():
    train_cityscapes_task()
    write_dataset("south", seed=1)
    for path in list_masks("south"):
        Image.fromarray(np.array([7, 23, 26], np.uint8)[read_pixels(path)]).save(path)

    result = run_command("extend first/task_1.pth --data-root south --work-dir extended")

    if result.exit_code:
        assert_refusal(result, "labelId", "trainId")
    else:
        scored = {name for name, iou in read_class_scores("extended").items() if iou is not None}
        assert scored == {"road", "sky", "car"}


def test_dataset_without_validation_split_is_split_or_the_error_names_held_out():
    write_dataset("north", train_count=10, val_count=0)
    write_config("config.py", make_config())

    result = run_command("train config.py --work-dir run")

    if result.exit_code:
        assert_refusal(result, "held_out")
    else:
        assert read_results("run")["final"] is not None
