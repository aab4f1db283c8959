"""No command destroys a user's file, and a failed command keeps the previous output."""

from pathlib import Path

from case_support import (
    SetupError,
    assert_refusal,
    run_command,
    run_setup_command,
    train_first_task,
)
from PIL import Image
from PIL.PngImagePlugin import PngInfo


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_changed_files(directory, original_contents):
    contents = read_files(directory)
    return sorted(
        str(path) for path, data in original_contents.items() if contents.get(path) != data
    )


def test_compare_preserves_files_that_it_did_not_write():
    train_first_task()
    names = ("report.html", "table.tex", "cost.csv", "published.tex", "published.md")
    Path("paper").mkdir()
    for name in names:
        Path("paper", name).write_text("user content")
    original_contents = read_files("paper")

    result = run_command("compare first --out paper")

    assert list_changed_files("paper", original_contents) == []
    if result.exit_code:
        assert_refusal(result, "--out", *names)


def test_failed_export_preserves_the_previous_export():
    train_first_task()
    run_setup_command("export first/task_1.pth --out deployed")
    original_contents = read_files("deployed")
    run_setup_command("train config.py --work-dir second --cfg-options view_size=48")

    result = run_command("export second/task_1.pth --out deployed", max_file_bytes=100_000)

    if result.exit_code == 0:
        raise SetupError("model.pth must be larger than max_file_bytes=100000.")
    assert list_changed_files("deployed", original_contents) == []


def test_predict_preserves_an_edited_mask_that_kept_its_metadata():
    train_first_task()
    command = "predict first/task_1.pth north/img_dir/val --out predicted"
    run_setup_command(command)
    mask_path, metadata = Path("predicted/masks/0005.png"), PngInfo()
    with Image.open(mask_path) as mask:
        for key, value in mask.text.items():
            metadata.add_text(key, value)
        mask.paste(2, (0, 0, 32, 16))
        mask.paste(1, (0, 16, 32, 32))
        mask.save(mask_path, pnginfo=metadata)
    original_contents = {mask_path: mask_path.read_bytes()}

    result = run_command(command)

    assert list_changed_files("predicted", original_contents) == []
    if result.exit_code:
        assert_refusal(result, mask_path.name)
