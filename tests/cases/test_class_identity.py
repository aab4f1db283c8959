"""A class keeps its name and its id from the masks through to the predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from case_support import (
    CLASSES,
    SetupError,
    assert_refusal,
    assert_same_result,
    assert_success,
    list_masks,
    make_config,
    make_mmseg_config,
    read_class_scores,
    read_pixels,
    read_results,
    run_command,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
)
from PIL import Image


def test_extend_uses_dataset_ids_after_classes_were_learned_out_of_order():
    train_first_task(scenario=dict(mode="overlapped", order=[["weed"], ["crop"]]))
    write_dataset("south", seed=1, class_ids=[CLASSES.index("crop")])

    result = run_command("extend first/task_2.pth --data-root south --work-dir extended")

    assert_success(result)
    scored = {name for name, iou in read_class_scores("extended").items() if iou is not None}
    assert scored == {"background", "crop"}


def test_predict_writes_dataset_ids_after_classes_were_learned_out_of_order():
    write_dataset("north", train_count=24, val_count=6)
    scenario = dict(mode="overlapped", order=[["weed", "crop"]])
    write_config("config.py", make_mmseg_config() | dict(scenario=scenario))
    run_setup_command("train config.py --work-dir first --epochs 15")
    if min((scores := read_class_scores("first")).values()) < 50:
        raise SetupError(f"Every IoU must be at least 50 to identify the classes: {scores}")

    result = run_command("predict first/task_1.pth north/img_dir/val --out predicted")

    assert_success(result)
    paths = sorted(Path("north/ann_dir/val").iterdir())
    labels = np.stack([read_pixels(path) for path in paths])
    predictions = np.stack([read_pixels(Path("predicted/masks", path.name)) for path in paths])
    majority_ids = [int(np.bincount(predictions[labels == index]).argmax()) for index in range(3)]
    assert majority_ids == [0, 1, 2]
    assert json.loads(Path("predicted/masks/legend.json").read_text())["classes"] == CLASSES


def test_extend_does_not_misread_renumbered_class_ids():
    """_classes.csv declares the new class as id 1, which shifts the ids of the known classes."""
    train_first_task()
    write_dataset("appended", seed=1, class_ids=(1, 2, 3))
    shutil.copytree("appended", "south")
    for path in list_masks("south"):
        Image.fromarray(np.array([0, 2, 3, 1], np.uint8)[read_pixels(path)]).save(path)
    rows = ["Pixel Value, Class", "0, background", "1, bush", "2, crop", "3, weed"]
    Path("south/_classes.csv").write_text("\n".join(rows))
    command = "extend first/task_1.pth --new-classes bush"

    result = run_command(f"{command} --data-root south --work-dir extended")

    if result.exit_code:
        assert_refusal(result, "_classes.csv", "bush", "crop", "weed")
    else:
        run_setup_command(f"{command} --data-root appended --work-dir reference")
        assert_same_result("extended/task_2.pth", "reference/task_2.pth")


@pytest.mark.parametrize("class_name", ["traffic light", "007"])
def test_class_name_on_command_line_is_preserved(class_name):
    write_dataset("north")
    write_config("config.py", make_config())

    option = f"classes=[background,crop,{class_name}]"
    result = run_command("train config.py --work-dir run --cfg-options", option)

    assert_success(result)
    assert read_results("run")["classes"] == ["background", "crop", class_name]


def test_class_file_with_byte_order_mark_and_blank_line_keeps_ids():
    write_dataset("north")
    Path("classes.txt").write_bytes(b"\xef\xbb\xbfbackground\r\n\r\ncrop\r\nweed\r\n")
    write_config("config.py", make_mmseg_config(metainfo=dict(classes="classes.txt")))

    result = run_command("train config.py --work-dir run")

    assert_success(result)
    assert read_results("run")["classes"] == CLASSES


def test_classes_string_is_not_split_into_characters():
    """`classes=("crop")` is a string, and no file has that name."""
    write_dataset("north", class_ids=[1])
    write_config("config.py", make_mmseg_config(metainfo=dict(classes="crop")))

    assert_refusal(run_command("train config.py --work-dir run"), "classes")


def test_masks_with_conflicting_palettes_are_refused():
    """One color has different indices in different files, and the config has no palette."""
    write_dataset("north")
    colors = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)], np.uint8)
    for index, path in enumerate(list_masks("north")):
        mask = read_pixels(path)
        if index % 2:
            mask[mask == 1] = 0
        Image.fromarray(colors[mask]).convert("P", palette=Image.Palette.ADAPTIVE).save(path)
    write_config("config.py", make_config())

    assert_refusal(run_command("check_data config.py"), "palette")


def test_foreground_saved_as_255_in_half_of_the_masks_does_not_become_void():
    for data_root in ("north", "uniform"):
        write_dataset(data_root, class_ids=[1], train_count=8, val_count=4)
    for path in list_masks("north")[::2]:
        Image.fromarray(read_pixels(path) * 255).save(path)
    write_config("config.py", make_config(classes=["background", "crop"]))

    result = run_command("train config.py --work-dir run")

    if result.exit_code:
        assert_refusal(result, "255")
    else:
        run_setup_command("train config.py --data-root uniform --work-dir reference")
        assert_same_result("run/task_1.pth", "reference/task_1.pth")
