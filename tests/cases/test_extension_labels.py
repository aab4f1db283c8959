"""`extend` reads new masks with the class ids and the reader settings of the checkpoint."""

import shutil

import numpy as np
import pytest
from case_support import (
    CLASSES,
    assert_refusal,
    assert_same_result,
    assert_success,
    list_masks,
    load_checkpoint,
    make_config,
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

WEED_FIRST = dict(mode="overlapped", order=[["weed"], ["crop"]])


def map_mask_values(data_root, values):
    for path in list_masks(data_root):
        Image.fromarray(np.array(values, np.uint8)[read_pixels(path)]).save(path)


def test_old_data_keeps_its_scores_after_classes_were_learned_out_of_order():
    schedule = dict(first=dict(epochs=10), later=dict(epochs=10))
    train_first_task(scenario=WEED_FIRST, schedule=schedule, method="finetune")
    write_dataset("south", seed=1)

    run_setup_command(
        "extend first/task_2.pth --data-root south --old-data north --work-dir run "
        "--epochs 1 --cfg-options schedule.later.lr=1e-12"
    )

    before, after = (read_results(name)["matrix"][-1] for name in ("first", "run"))
    assert before[0] != before[1]
    assert after[:2] == before


def test_a_declared_class_keeps_its_id_and_is_never_learned_as_background():
    train_first_task(scenario=WEED_FIRST)
    write_dataset("south", seed=1, class_ids=(1, 3))
    command = "extend first/task_1.pth --data-root south --work-dir run --new-classes rock"

    assert_refusal(run_command(command), "dataset is crop")
    assert_success(run_command(f"{command} crop"))

    assert_success(run_command("predict run/task_2.pth south/img_dir/val --out predicted"))
    assert load_checkpoint("run/task_2.pth")["dataset_metainfo"]["classes"] == [*CLASSES, "rock"]
    scored = {name for name, iou in read_class_scores("run").items() if iou is not None}
    assert scored == {"background", "crop", "rock"}


def test_binary_masks_are_read_as_the_checkpoint_read_them():
    write_dataset("north", class_ids=[1])
    write_dataset("ids", class_ids=[1], seed=1)
    shutil.copytree("ids", "south")
    for data_root in ("north", "south"):
        map_mask_values(data_root, [0, 255])
    config = make_config(classes=["background", "crop"])
    config["train_dataloader"]["dataset"] = dict(masks=dict(hold="binary"))
    write_config("config.py", config)
    run_setup_command("train config.py --work-dir first")

    assert_success(run_command("extend first/task_1.pth --data-root south --work-dir run"))

    run_setup_command("extend first/task_1.pth --data-root ids --work-dir reference")
    assert_same_result("run/task_2.pth", "reference/task_2.pth")


def test_masks_that_count_from_1_are_read_as_the_checkpoint_read_them():
    write_dataset("north")
    write_dataset("from_0", seed=1)
    shutil.copytree("from_0", "south")
    for data_root in ("north", "south"):
        map_mask_values(data_root, [1, 2, 3])
    config, loaders = make_config(), ("train_dataloader", "val_dataloader")
    for loader in loaders:
        config[loader]["dataset"] = dict(reduce_zero_label=True)
    write_config("config.py", config)
    run_setup_command("train config.py --work-dir first")

    assert_success(run_command("extend first/task_1.pth --data-root south --work-dir run"))

    run_setup_command(
        "extend first/task_1.pth --data-root from_0 --work-dir reference --cfg-options",
        *(f"{loader}.dataset.reduce_zero_label=False" for loader in loaders),
    )
    assert_same_result("run/task_2.pth", "reference/task_2.pth")


def test_options_cannot_renumber_the_classes_of_the_checkpoint():
    train_first_task()
    write_dataset("south", seed=1)

    result = run_command(
        "extend first/task_1.pth --data-root south --cfg-options classes=[background,weed,crop]",
        "val_dataloader.dataset.metainfo.classes=[background,weed,crop]",
    )

    assert_refusal(result, "changes the checkpoint's classes")


@pytest.mark.parametrize(("hold", "values"), [("ids", [0, 255, 255]), ("binary", [0, 1, 255])])
def test_an_inherited_mask_setting_does_not_misread_255(hold, values):
    write_dataset("north", class_ids=[1])
    config = make_config(classes=["background", "crop"])
    config["train_dataloader"]["dataset"] = dict(masks=dict(hold=hold))
    write_config("config.py", config)
    run_setup_command("train config.py --work-dir first")
    write_dataset("south", seed=1)
    map_mask_values("south", values)

    assert_refusal(run_command("extend first/task_1.pth --data-root south"), "255")


def test_unlabelled_0_is_no_void_where_masks_count_from_1():
    write_dataset("north")
    map_mask_values("north", [1, 2, 3])
    config = make_config(classes=["soil", "crop", "weed"])
    for loader in ("train_dataloader", "val_dataloader"):
        config[loader]["dataset"] = dict(reduce_zero_label=True)
    write_config("config.py", config)
    run_setup_command("train config.py --work-dir first")
    write_dataset("south", seed=1, class_ids=[3])
    map_mask_values("south", [0, 0, 0, 4])
    command = "extend first/task_1.pth --data-root south --new-classes rock"

    assert_success(run_command(f"{command} --work-dir run --unlabelled 0"))

    run_setup_command(f"{command} --work-dir reference --unlabelled 255")
    assert_same_result("run/task_2.pth", "reference/task_2.pth")


def test_a_palette_that_contradicts_the_checkpoints_masks_is_refused():
    green, red = [0, 255, 0], [255, 0, 0]
    for seed, (data_root, colors) in enumerate([("north", green + red), ("south", red + green)]):
        write_dataset(data_root, seed=seed)
        for path in list_masks(data_root):
            mask = Image.fromarray(read_pixels(path))
            mask.putpalette([0, 0, 0, *colors])
            mask.save(path)
    write_config("config.py", make_config())
    run_setup_command("train config.py --work-dir first")

    result = run_command("extend first/task_1.pth --data-root south")

    assert_refusal(result, "in the checkpoint's masks")


def test_an_extension_resumes_with_the_settings_that_it_began_with():
    train_first_task()
    write_dataset("south", seed=1, class_ids=(1, 3))
    command = "extend first/task_1.pth --data-root south --work-dir run --resume --new-classes"
    run_setup_command(f"{command} rock --cfg-options schedule.later.freeze_norm=False")

    assert_success(run_command(f"{command} rock"))
    assert_refusal(run_command(f"{command} rock --epochs 2"), "epochs was 1")
    assert_refusal(run_command(f"{command} stone"), "--new-classes")
