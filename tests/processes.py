"""Commands in real processes of their own, forked from one that has done the imports."""

import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch
from helpers import Outcome

from vdfd_seg.commands import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["vdfd_seg.engine", "vdfd_seg.methods", "torch._dynamo"])
os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # as a command sets it before those imports
PATIENCE = 180  # seconds, after which a process is taken to hang

# Calls that tell where a run is.
ITERATION = "vdfd_seg.engine.guards.FiniteLossHook.after_train_iter"
GRADIENT_PASS = "vdfd_seg.core.GradientPass.add"
SCORING = "mmengine.evaluator.Evaluator.process"
SAVE = "os.fsync"


def watch(target, action):
    """Call `action` with the arguments of each call of `target`, before it."""
    path, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, name)

    def watched(*arguments, **keywords):
        action(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, watched)


@dataclass
class Strike:
    """Sends a signal to the process and its workers, at the `call`-th call of `target`."""

    target: str
    call: int
    number: int = signal.SIGKILL
    spares_workers: bool = False

    def __call__(self):
        calls, send = count(1), os.kill if self.spares_workers else os.killpg
        watch(
            self.target,
            lambda *_, **__: next(calls) == self.call and send(os.getpid(), self.number),
        )


class Command:
    def __init__(self, arguments, prepare=None, variables=None):
        self._folder = tempfile.TemporaryDirectory()
        environment = {**os.environ, **(variables or {})}
        settings = (list(map(str, arguments)), prepare, environment, self._folder.name)
        self.process = CONTEXT.Process(target=_run, args=settings)
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE)
        status = self.process.exitcode
        self.process.kill()
        with self._folder as folder:
            out, err = (Path(folder, name).read_text() for name in ("out", "err"))
        assert status is not None, f"it hangs:\n{out}\n{err}"
        return Outcome(status, out, err)


def alone(arguments, prepare=None, status=0):
    outcome = Command(arguments, prepare).wait()
    assert outcome.status == status, outcome.err
    return outcome


def meeting_place():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    loopback = socket.if_indextoname(1)
    return dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, GLOO_SOCKET_IFNAME=loopback)


def start_ranks(arguments, *prepares):
    """A process for each of `prepares`, with the variables that torchrun would set."""
    shared = dict(meeting_place(), WORLD_SIZE=str(len(prepares)))
    return [
        Command(
            [*arguments, "--launcher", "pytorch"],
            prepare,
            dict(shared, RANK=str(rank), LOCAL_RANK=str(rank)),
        )
        for rank, prepare in enumerate(prepares)
    ]


def together(arguments, processes=2, prepare=None):
    outcomes = [rank.wait() for rank in start_ranks(arguments, *[prepare] * processes)]
    assert [one.status for one in outcomes] == [0] * processes, [one.err for one in outcomes]
    return outcomes


def _run(arguments, prepare, environment, folder):
    os.setpgrp()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    torch.set_num_threads(1)
    if prepare:
        prepare()
    sys.exit(main(arguments))
