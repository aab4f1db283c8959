"""Every command replaces only its own unmodified files, and only with complete ones."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from case_support import (
    assert_refusal,
    assert_success,
    make_config,
    read_pixels,
    read_results,
    run_command,
    run_function,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
)
from PIL import Image
from test_output_safety import list_changed_files, read_files

from vdfd_seg.commands import main
from vdfd_seg.deploy.inference import Segmenter
from vdfd_seg.errors import UserError
from vdfd_seg.files import remove_drafts, replacing

COMMANDS = {
    "compare": "compare first --out out",
    "export": "export first/task_1.pth --out out",
    "predict": "predict first/task_1.pth north/img_dir --out out",
    "train": "train config.py --work-dir out --overwrite",
}
EDITABLE_FILES = {
    "compare": "table.tex",
    "export": "config.py",
    "predict": "masks/val/0005.png",
    "train": "resolved_config.py",
}
TENSORBOARD = "vis_backends=[{'type':'TensorboardVisBackend'}]"


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        train_first_task()
    return directory


@pytest.fixture
def first_run(trained_directory):
    shutil.copytree(trained_directory, ".", dirs_exist_ok=True)


def read_outputs(directory):
    """Return the content of each file but train.log, to which a failed command may append."""
    return {path: data for path, data in read_files(directory).items() if path.name != "train.log"}


def list_paths(directory):
    return sorted(Path(directory).rglob("*"))


def remove_manifest(directory):
    (manifest,) = Path(directory).glob(".vdfd-seg-*.manifest")
    manifest.unlink()


def run_patched_command(command_line, target, name, replacement):
    def run_child():
        with mock.patch.object(target, name, replacement):
            sys.exit(main(command_line.split()))

    return run_function(run_child)


@pytest.mark.usefixtures("first_run")
@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_its_output_unless_it_was_edited(command, has_manifest):
    run_setup_command(COMMANDS[command])
    run_setup_command("train config.py --work-dir first --overwrite --seed 1")
    if not has_manifest:
        remove_manifest("out")
    shutil.copytree("out", "unedited")
    edited_path = Path("out", EDITABLE_FILES[command])
    edited_path.write_bytes(edited_path.read_bytes() + b"\n# edited\n")
    os.utime(edited_path, (time.time() + 100,) * 2)
    original_contents = read_outputs("out")

    assert_refusal(run_command(COMMANDS[command]), edited_path.name)
    assert read_outputs("out") == original_contents

    shutil.rmtree("out")
    Path("unedited").rename("out")
    assert_success(run_command(COMMANDS[command], *["--seed=2"] * (command == "train")))


@pytest.mark.usefixtures("first_run")
@pytest.mark.parametrize(
    ("command", "max_file_bytes"), [("compare", 5000), ("predict", 300), ("train", 100_000)]
)
def test_a_full_disk_preserves_the_previous_output(command, max_file_bytes):
    run_setup_command(COMMANDS[command])
    run_setup_command("train config.py --work-dir first --overwrite --seed 1")
    original_contents, original_paths = read_outputs("out"), list_paths("out")

    result = run_command(COMMANDS[command], max_file_bytes=max_file_bytes)

    assert_refusal(result, "cannot be written")
    assert read_outputs("out") == original_contents
    assert list_paths("out") == original_paths


@pytest.mark.parametrize("flag", ["--overwrite", "--seed=0"])
@pytest.mark.parametrize(
    "name",
    ["train.log", "report.html", "tasks.json", "results.json", "resolved_config.py", "task_1.pth"],
)
def test_train_preserves_a_users_file_in_the_work_directory(name, flag):
    write_dataset("north")
    write_config("config.py", make_config())
    Path("project/.writing-chapter1").mkdir(parents=True)
    Path("project/20260101_120000").mkdir()
    Path("project", name).write_text("user content")
    original_contents, original_paths = read_files("project"), list_paths("project")

    result = run_command("train config.py --work-dir project", flag)

    assert_refusal(result, f"{name} is not a recorded output")
    assert read_files("project") == original_contents
    assert list_paths("project") == original_paths


@pytest.mark.usefixtures("first_run")
def test_overwrite_preserves_a_checkpoint_that_was_copied_into_the_run():
    shutil.copy("first/task_1.pth", "first/task_7.pth")
    assert_refusal(run_command("train config.py --work-dir first --overwrite"), "task_7.pth")


@pytest.mark.usefixtures("first_run")
def test_overwrite_removes_the_earlier_run_only_when_the_new_run_saves():
    command = f"train config.py --work-dir run --overwrite --cfg-options {TENSORBOARD}"
    run_setup_command(command)
    users_events = Path("run/vis_data/events.out.tfevents.user")
    users_events.write_text("user content")
    original_contents = read_outputs("run")

    assert_refusal(run_command(command, "schedule.first.lr=1e39"), "not finite")
    assert read_outputs("run") == original_contents
    assert Path("run/train.log").read_text().count("Learning task") == 1

    run_setup_command(command, "seed=1")
    assert read_results("run")["seed"] == 1
    assert Path("run/train.log").read_text().count("Learning task") == 1
    (new_events,) = set(Path("run/vis_data").iterdir()) - {users_events}
    assert new_events not in original_contents
    assert users_events.exists()


@pytest.mark.usefixtures("first_run")
@pytest.mark.parametrize(
    ("command", "max_file_bytes"),
    [
        ("train config.py --until-task 9 --work-dir", None),
        ("export first/task_1.pth --out", 100_000),
    ],
)
def test_a_failed_command_leaves_no_directory(command, max_file_bytes):
    assert_refusal(run_command(command, "new/out", max_file_bytes=max_file_bytes), "error")
    assert not Path("new").exists()


@pytest.mark.usefixtures("first_run")
def test_compare_preserves_a_users_table_that_it_does_not_replace():
    Path("out").mkdir()
    for name in ("published.tex", "results.json"):
        Path("out", name).write_text("user content")
    original_contents = read_outputs("out")
    for _ in range(2):
        assert_success(run_command(COMMANDS["compare"]))
    assert list_changed_files("out", original_contents) == []


@pytest.mark.usefixtures("first_run")
def test_export_preserves_a_users_onnx_model():
    run_setup_command(COMMANDS["export"])
    Path("out/model.onnx").write_text("user content")
    assert_refusal(run_command(COMMANDS["export"]), "model.onnx")


@pytest.mark.usefixtures("first_run")
def test_predict_can_run_again_after_a_kill_between_two_renames():
    replace = Path.replace

    def kill_before_overlay(draft, target):
        if target.name == "0003.jpg":
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(draft, target)

    result = run_patched_command(COMMANDS["predict"], Path, "replace", kill_before_overlay)
    assert result.exit_code == -signal.SIGKILL
    assert list(Path("out").rglob(".vdfd-seg-draft-*"))

    run_setup_command("train config.py --work-dir first --overwrite --seed 1")
    assert_success(run_command(COMMANDS["predict"]))
    assert len(list(Path("out/overlays").rglob("*.jpg"))) == 6
    assert not list(Path("out").rglob(".vdfd-seg-draft-*"))


@pytest.mark.usefixtures("first_run")
def test_predict_reports_each_failed_image_after_the_others():
    errors = [UserError("too small"), None, MemoryError(), RuntimeError("kernel size"), None, None]
    segment = Segmenter.__call__

    def segment_or_fail(segmenter, image):
        if error := errors.pop(0):
            raise error
        return segment(segmenter, image)

    result = run_patched_command(COMMANDS["predict"], Segmenter, "__call__", segment_or_fail)

    assert_refusal(result, "3 of 6 images are done")
    for cause in ("1.jpg: too small", "3.jpg: out of memory", "4.jpg: RuntimeError: kernel size"):
        assert cause in result.stderr
    stems = sorted(path.stem for path in Path("out/masks").rglob("*.*"))
    assert stems == ["0002", "0005", "0006", "legend"]


@pytest.mark.usefixtures("first_run")
def test_predict_does_not_change_the_legend_of_masks_that_remain():
    run_setup_command(COMMANDS["predict"])
    write_config("config.py", make_config(classes=["soil", "wheat", "thistle"]))
    run_setup_command("train config.py --work-dir first --overwrite")

    result = run_command("predict first/task_1.pth north/img_dir/val/0005.jpg --out out")

    assert_refusal(result, "legend.json names the classes background, crop, weed")
    assert_success(run_command(COMMANDS["predict"]))


@pytest.mark.usefixtures("first_run")
def test_an_overlay_is_the_mean_of_the_image_and_the_masks_colors():
    Image.new("RGB", (40, 600), (250, 120, 10)).save("tall.png")
    Image.new("RGB", (70_000, 2)).save("wide.png")

    assert_success(run_command("predict first/task_1.pth tall.png wide.png --scale 1 --out out"))

    with Image.open("out/masks/tall.png") as mask:
        expected = (np.array(mask.convert("RGB"), float) + read_pixels("tall.png")) / 2
    assert np.median(np.abs(read_pixels("out/overlays/tall.jpg") - expected).max(axis=2)) < 5
    assert np.abs(read_pixels("out/overlays/tall.jpg") - expected)[-50:].mean() < 15
    assert read_pixels("out/masks/wide.png").shape == (2, 70_000)


def test_draft_cleanup_preserves_the_draft_of_a_running_writer():
    with replacing(Path("file.txt")) as draft:
        draft.write_text("content")
        assert_success(run_function(lambda: remove_drafts(Path())))
    assert Path("file.txt").read_text() == "content"


def test_prepare_camvid_names_an_unreadable_frame_and_leaves_no_output():
    for split in ("train", "val", "test"):
        for directory in (split, f"{split}annot"):
            Path("download", directory).mkdir(parents=True)
    command = "prepare_camvid download --out data/camvid"
    assert_refusal(run_command(command), "no PNG frames")

    frame = Path("download/train/0001TP_1.png")
    Image.effect_noise((32, 32), 50).save(frame)
    shutil.copy(frame, "download/trainannot")
    content = frame.read_bytes()
    frame.write_bytes(content[:200])
    assert_refusal(run_command(command), f"{frame} cannot be read: image file is truncated")
    assert not Path("data").exists()

    frame.write_bytes(content)
    assert_success(run_command(command))
    assert Path("data/camvid/ann_dir/train/0001TP/0001TP_1.png").is_file()
