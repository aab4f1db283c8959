"""Images are identified by their content, not by their file or directory names."""

import shutil

from case_support import (
    assert_refusal,
    assert_success,
    make_config,
    read_class_scores,
    read_results,
    run_command,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
)
from PIL import Image


def test_extend_resume_refuses_a_different_dataset():
    train_first_task()
    write_dataset("south", seed=1)
    write_dataset("east", seed=2, train_count=6, val_count=3)
    command = "extend first/task_1.pth --work-dir extended --resume"
    run_setup_command(f"{command} --data-root south")

    assert_refusal(run_command(f"{command} --data-root east"), "east", "south", "image")


def test_first_task_refuses_different_images_with_equal_names():
    train_first_task()
    write_dataset("south", seed=1)

    result = run_command(
        "train config.py --data-root south --work-dir run --first-task first/task_1.pth"
    )

    assert_refusal(result, "image", "south")


def test_old_data_refuses_different_images_with_equal_names():
    train_first_task()
    write_dataset("south", seed=1)

    result = run_command(
        "extend first/task_1.pth --data-root south --old-data south --work-dir extended"
    )

    assert_refusal(result, "--old-data", "image")


def test_compare_refuses_different_images_with_equal_names():
    train_first_task()
    write_dataset("south", seed=1)
    run_setup_command("train config.py --data-root south --seed 1 --work-dir second")

    assert_refusal(run_command("compare first second --out comparison"), "image", "dataset")


def test_old_data_accepts_directories_with_equal_base_names():
    for seed, site in enumerate(("north", "south", "east")):
        write_dataset(f"{site}/data", seed=seed)
        write_dataset(f"{site}_copy", seed=seed)
    write_config("config.py", make_config())

    def train_two_tasks(suffix, prefix):
        """Return the command line of the third task, for data roots that end in `suffix`."""
        run_setup_command(f"train config.py --data-root north{suffix} --work-dir {prefix}1")
        run_setup_command(
            f"extend {prefix}1/task_1.pth --data-root south{suffix} --work-dir {prefix}2"
        )
        return (
            f"extend {prefix}2/task_2.pth --data-root east{suffix} --work-dir {prefix}3 "
            f"--old-data north{suffix} south{suffix}"
        )

    result = run_command(train_two_tasks("/data", "run"))

    assert_success(result)
    run_setup_command(train_two_tasks("_copy", "reference"))
    assert read_results("run3")["matrix"][-1] == read_results("reference3")["matrix"][-1]


def test_extend_does_not_score_training_images_of_an_earlier_task():
    train_first_task()
    for data_root in ("south", "disjoint"):
        write_dataset(data_root, seed=1, class_ids=(1, 2, 3))
    shutil.copy("north/img_dir/train/0001.jpg", "south/img_dir/val/0100.jpg")
    shutil.copy("north/ann_dir/train/0001.png", "south/ann_dir/val/0100.png")
    command = "extend first/task_1.pth --new-classes rock --old-data north"

    result = run_command(f"{command} --data-root south --work-dir extended")

    if result.exit_code:
        assert_refusal(result, "0100")
    else:
        run_setup_command(f"{command} --data-root disjoint --work-dir reference")
        assert read_class_scores("extended") == read_class_scores("reference")


def test_check_data_refuses_reencoded_training_images_in_the_validation_set():
    write_dataset("north")
    for stem in ("0001", "0002", "0003"):
        with Image.open(f"north/img_dir/train/{stem}.jpg") as image:
            image.save(f"north/img_dir/val/{stem}.jpg", quality=90)
        shutil.copy(f"north/ann_dir/train/{stem}.png", "north/ann_dir/val")
    write_config("config.py", make_config())

    assert_refusal(run_command("check_data config.py"), "0001", "0002", "0003")
