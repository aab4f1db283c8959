"""How the entry point reports failures: --debug, failed allocations and wrapped exceptions."""

import errno

import cv2
import numpy as np
import pytest
import torch
from helpers import VDFD, train

from vdfd_seg.commands import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_a_debug_flag(cli, command):
    assert "--debug" in cli(command, "--help")


def test_debug_adds_the_traceback_and_keeps_the_message(cli):
    arguments = ("export", "absent.pth", "--out", "output")
    message = cli.error(*arguments)
    outcome = cli.attempt(*arguments, "--debug")
    assert outcome.status == 1
    assert outcome.err.startswith("Traceback")
    assert outcome.err.endswith(message)


@pytest.mark.parametrize("arguments", [("--debug", VDFD, 2), (VDFD, 2, "--debug")])
def test_dist_train_passes_debug_to_its_processes(cli, monkeypatch, arguments):
    launches = []
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("torch.distributed.run.run", launches.append)
    cli("dist_train", *arguments)
    assert "--debug" in launches[0].training_script_args


def raise_io_error():
    raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize(
    ("fail", "expected"),
    [
        (lambda: bytearray(2**60), "ran out of memory"),
        (lambda: np.empty(2**60, np.uint8), "ran out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "ran out of memory"),
        (lambda: cv2.resize(np.zeros((1, 1), np.uint8), (2**30, 2**30)), "ran out of memory"),
        (raise_io_error, "Input/output error"),
    ],
    ids=["python", "numpy", "torch", "cv2", "disk"],
)
def test_system_failure_is_not_attributed_to_the_file(cli, monkeypatch, fail, expected):
    torch.save({}, "valid.pth")
    monkeypatch.setattr(torch, "load", lambda *_, **__: fail())
    message = cli.error("export", "valid.pth", "--out", "output")
    assert expected in message
    assert "valid.pth cannot be read" not in message


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("model.backbone.num_stages=9", "assert num_stages >= 1 and num_stages <= 4"),
        ("model.decode_head={'_delete_':True,'channels':8}", "the key 'type' is missing"),
    ],
)
def test_wrapped_exception_has_a_reason(cli, cities, option, expected):
    assert expected in cli.error(*train(VDFD, cities, "run", options=[option]))
