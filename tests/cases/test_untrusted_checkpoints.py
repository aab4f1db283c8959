"""A checkpoint cannot run code or write files, and it is loaded exactly if it is intact."""

import os
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from case_support import (
    SetupError,
    assert_no_traceback,
    assert_refusal,
    assert_success,
    load_checkpoint,
    make_mmseg_config,
    run_command,
    run_setup_command,
    train_first_task,
    write_config,
    write_dataset,
)


class MarkerPayload:
    """Creates the empty directory `marker` in the working directory when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, (str(Path("marker").resolve()),)


def test_checkpoint_pipeline_cannot_unpickle_a_data_file():
    train_first_task()
    write_dataset("south", seed=1)
    Path("south/img_dir/train/0001.jpg").write_bytes(pickle.dumps(MarkerPayload()))
    checkpoint = load_checkpoint("first/task_1.pth")
    pipeline = checkpoint["config"]["train_dataloader"]["dataset"]["pipeline"]
    pipeline[0] = dict(type="LoadBiomedicalImageFromFile", decode_backend="pickle")
    torch.save(checkpoint, "untrusted.pth")

    result = run_command("extend untrusted.pth --data-root south --work-dir extended")

    assert not Path("marker").exists(), "extend unpickled south/img_dir/train/0001.jpg."
    assert_refusal(result, "LoadBiomedicalImageFromFile", "pipeline", "0001.jpg", "untrusted.pth")


def test_checkpoint_evaluator_cannot_create_a_directory():
    train_first_task()
    write_dataset("south", seed=1)
    checkpoint = load_checkpoint("first/task_1.pth")
    output_directory = Path("marker").resolve()
    checkpoint["config"]["val_evaluator"] = dict(type="IoUMetric", output_dir=str(output_directory))
    torch.save(checkpoint, "untrusted.pth")

    result = run_command("extend untrusted.pth --data-root south --work-dir extended")

    assert not output_directory.exists(), "extend created the checkpoint's output_dir."
    assert_no_traceback(result)


@pytest.mark.parametrize("command", ["export copy.pth", "predict copy.pth north/img_dir/val"])
def test_checkpoint_with_crc_mismatch_is_refused(command):
    train_first_task()
    content = bytearray(Path("first/task_1.pth").read_bytes())
    with zipfile.ZipFile("first/task_1.pth") as archive:
        largest_entry = max(archive.infolist(), key=lambda entry: entry.file_size)
    offset, byte_count = largest_entry.header_offset + 4096, largest_entry.file_size - 8192
    content[offset : offset + byte_count] = bytes(byte_count)
    Path("copy.pth").write_bytes(content)
    with zipfile.ZipFile("copy.pth") as archive:
        if archive.testzip() is None:
            raise SetupError("copy.pth must have a CRC mismatch.")

    assert_refusal(run_command(f"{command} --out output"), "copy.pth")


def test_adopt_ignores_torch_force_no_weights_only_load(monkeypatch):
    """With the variable set, a valid file is loaded, and a pickled call is still not executed."""
    write_dataset("north")
    write_config("config.py", make_mmseg_config())
    run_setup_command("train config.py --work-dir first")
    state_dict = load_checkpoint("first/task_1.pth")["state_dict"]
    torch.save(dict(state_dict=state_dict), "valid.pth")
    torch.save(dict(state_dict=state_dict, meta=MarkerPayload()), "untrusted.pth")
    run_setup_command("adopt config.py valid.pth --work-dir reference")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")

    valid_result = run_command("adopt config.py valid.pth --work-dir adopted")
    untrusted_result = run_command("adopt config.py untrusted.pth --work-dir refused")

    assert_success(valid_result)
    assert not Path("marker").exists(), "adopt executed a call from untrusted.pth."
    assert_refusal(untrusted_result, "untrusted.pth")
