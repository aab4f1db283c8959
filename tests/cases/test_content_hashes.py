"""A run records the content of its images, and every later command compares with that record."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from case_support import (
    assert_refusal,
    assert_success,
    load_checkpoint,
    make_config,
    make_sample,
    read_pixels,
    read_results,
    run_command,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
    write_sample,
)
from PIL import Image
from torch.utils._pytree import tree_leaves


def train_first_of_two_domains():
    write_dataset("north", domain="a")
    write_dataset("north", domain="b", seed=1)
    write_config("config.py", make_config(method="finetune"))
    run_setup_command("train config.py --work-dir run --until-task 1")


def rename_files(data_root):
    for path in list(Path(data_root).rglob("0*.*")):
        path.rename(path.with_name(f"renamed_{path.name}"))


def transpose_file(path):
    Image.fromarray(read_pixels(path).swapaxes(0, 1).copy()).save(path)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ann_dir/val/a/0005.png", "a/0005.jpg has different labels"),
        ("img_dir/train/b/0001.jpg", "b/0001.jpg is a different image"),
    ],
)
def test_resume_names_the_file_that_has_changed(path, message):
    train_first_of_two_domains()
    transpose_file(f"north/{path}")

    assert_refusal(run_command("train config.py --work-dir run --resume"), message)


def test_labels_of_a_task_that_has_not_started_may_be_corrected():
    train_first_of_two_domains()
    transpose_file("north/ann_dir/train/b/0001.png")

    assert_success(run_command("train config.py --work-dir run --resume"))

    run_setup_command("train config.py --work-dir reference --until-task 1")
    assert read_results("run")["protocol"] == read_results("reference")["protocol"]


def test_extend_does_not_train_on_the_held_out_fifth_of_the_same_data_root():
    write_dataset("north", domain="a", train_count=10, val_count=0)
    write_config("config.py", make_config(scenario=dict(mode="domains", held_out="fifth")))
    run_setup_command("train config.py --work-dir first")
    write_dataset("north", domain="b", seed=1)

    run_setup_command("extend first/task_1.pth --data-root north --old-data north --work-dir run")

    old_task, new_task = json.loads(Path("run/tasks.json").read_text())["tasks"]
    assert len(old_task["held_out"]) == 2
    assert set(old_task["held_out"]).isdisjoint(new_task["train"])


def test_old_data_keeps_its_allowed_copies_and_needs_no_file_outside_its_root():
    write_dataset("north")
    shutil.copy("north/img_dir/train/0001.jpg", "north/img_dir/val/0005.jpg")
    Path("names.txt").write_text("background\ncrop\nweed\n")
    Path("val.txt").write_text("0005\n0006\n")
    config = make_config(classes=None)
    metainfo = dict(classes=str(Path("names.txt").resolve()))
    config["train_dataloader"]["dataset"] = dict(max_copies=0.5, metainfo=metainfo)
    config["val_dataloader"]["dataset"] = dict(ann_file=str(Path("val.txt").resolve()))
    write_config("config.py", config)
    run_setup_command("train config.py --work-dir first")
    write_dataset("south", seed=1)

    result = run_command(
        "extend first/task_1.pth --data-root south --old-data north --work-dir run"
    )

    assert_success(result)
    assert read_results("run")["matrix"][-1][0] is not None


def test_resume_accepts_moved_data_whose_finished_training_images_have_changed():
    train_first_of_two_domains()
    shutil.move("north", "moved")
    Image.new("RGB", (32, 32)).save("moved/img_dir/train/a/0001.jpg")
    Path("moved/img_dir/train/a/0002.jpg").unlink()

    assert_success(run_command("train config.py --work-dir run --resume --data-root moved"))
    assert read_results("run")["tasks"] == ["a", "b"]


def test_resuming_a_finished_run_refuses_unrelated_files_and_accepts_deleted_data():
    train_first_task()
    write_dataset("south", seed=1)
    rename_files("south")
    command = "train config.py --work-dir first --resume"

    assert_refusal(run_command(f"{command} --data-root south"), "south")
    shutil.rmtree("north")
    assert_success(run_command(command))


def test_scoring_refuses_different_images_with_equal_names():
    train_first_task()
    write_dataset("south", seed=1)

    result = run_command("test config.py first/task_1.pth --data-root south")

    assert_refusal(result, "0005.jpg is a different image")


def test_renamed_files_are_accepted_by_compare_and_old_data():
    train_first_task()
    rename_files("north")
    run_setup_command("train config.py --seed 1 --work-dir second")
    write_dataset("south", seed=1)

    assert_success(run_command("compare first second --out comparison"))
    assert_success(
        run_command("extend first/task_1.pth --data-root south --old-data north --work-dir run")
    )
    assert read_results("run")["matrix"][-1][0] is not None


def test_joint_training_compares_only_with_a_sequence_on_the_same_images():
    train_first_of_two_domains()
    shutil.copytree("north", "south")
    write_dataset("south", domain="b", seed=2)
    for name in ("north", "south"):
        options = f"--data-root {name} --work-dir joint_{name} --cfg-options scenario.joint=True"
        run_setup_command(f"train config.py {options}")

    assert_success(run_command("compare run joint_north --out same"))
    assert_refusal(run_command("compare run joint_south --out different"), "other images")


@pytest.mark.parametrize("is_deleted", [False, True])
def test_extend_refuses_a_reencoded_training_image_of_an_earlier_task(is_deleted):
    train_first_task()
    write_dataset("south", seed=1)
    image, mask = map(read_pixels, ("north/img_dir/train/0001.jpg", "north/ann_dir/train/0001.png"))
    # While the original exists, its pixels identify a copy that has been labeled again.
    write_sample("south", "val/0100.jpg", image, mask if is_deleted else mask.T.copy())
    Image.fromarray(image).save("south/img_dir/val/0100.jpg", quality=85)
    if is_deleted:
        shutil.rmtree("north")
    old_data = [] if is_deleted else ["--old-data", "north"]

    result = run_command("extend first/task_1.pth --data-root south --work-dir run", *old_data)

    assert_refusal(result, "0100.jpg is scored")


def test_until_task_refuses_a_later_validation_image_that_the_first_task_trains_on():
    write_dataset("north", domain="a")
    write_dataset("north", domain="b", seed=1)
    shutil.copy("north/img_dir/train/a/0001.jpg", "north/img_dir/val/b/0005.jpg")
    write_config("config.py", make_config())

    assert_refusal(run_command("train config.py --work-dir run --until-task 1"), "b/0005.jpg")


@pytest.mark.parametrize(("shift", "noise"), [(1, 0), (0, 3)], ids=["panning", "static"])
def test_consecutive_video_frames_pass(shift, noise):
    rng = np.random.default_rng(0)
    mask = make_sample(rng, height=96, width=128)[1]
    texture = Image.fromarray(rng.integers(0, 100, (12, 16, 3), np.uint8)).resize((128, 96))
    scene = np.array(texture) + 60.0 * mask[..., None] + 20
    for index in range(8):
        columns = slice(shift * index, shift * index + 96)
        frame = scene[:, columns] + rng.normal(0, noise, (96, 96, 3))
        path = f"{('train', 'val')[index % 2]}/{index}.jpg"
        write_sample("north", path, frame.clip(0, 255).astype(np.uint8), mask[:, columns].copy())
    write_config("config.py", make_config())

    assert_success(run_command("check_data config.py"))


def test_checkpoints_store_no_absolute_path_and_move_with_their_data():
    train_first_task()
    state_dict = load_checkpoint("first/task_1.pth")["state_dict"]
    safetensors.torch.save_file(state_dict, "weights.safetensors")
    write_dataset("south", seed=1)
    root = Path.cwd()
    options = f"--data-root {root}/north --cfg-options model.pretrained={root}/weights.safetensors"
    run_setup_command(f"train config.py --work-dir {root}/run {options}")
    run_setup_command(f"train config.py --work-dir {root}/run --resume {options}")
    run_setup_command(
        f"extend {root}/run/task_1.pth --data-root {root}/south --old-data {root}/north "
        f"--work-dir {root}/extended"
    )

    for path in ("run/task_1.pth", "extended/task_2.pth"):
        strings = [leaf for leaf in tree_leaves(load_checkpoint(path)) if isinstance(leaf, str)]
        assert [text for text in strings if root.name in text] == []
    for name in ("north", "south"):
        shutil.move(name, f"moved/{name}")
    result = run_command(
        "test extended/resolved_config.py extended/task_2.pth --data-root moved/south --json"
    )
    assert_success(result)
    assert json.loads(result.stdout)["per_task"] == read_results("extended")["matrix"][-1]
