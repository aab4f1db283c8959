"""Times jobs in turn. Each has a process of its own, and so its own memory and settings."""

import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

Entrant = tuple[str, Mapping[str, Any]]  # "module:function" that returns the job, and its settings


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    peak_bytes: int  # of the GPU, or resident
    details: Mapping[str, float]  # what the job returned last


def contest(entrants: Mapping[str, Entrant], *, rounds: int, warm_up: int) -> dict[str, Timing]:
    """A slow spell of the machine hits all alike."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for name, entrant in entrants.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(theirs, *entrant)))
        processes[-1].start()
        theirs.close()
        pipes[name].recv()
    laps: dict[str, list[Timing]] = {name: [] for name in entrants}
    for _ in range(warm_up + rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            laps[name].append(pipe.recv())
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(False)
        process.join()
    return {
        name: Timing(
            statistics.median(lap.seconds for lap in own[warm_up:]),
            own[-1].peak_bytes,
            own[-1].details,
        )
        for name, own in laps.items()
    }


def _serve(pipe: Connection, function: str, settings: Mapping[str, Any]) -> None:
    import torch

    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    multiprocessing.set_start_method("fork", force=True)
    torch.backends.cudnn.benchmark = True
    job, has_gpu = pkgutil.resolve_name(function)(**settings), torch.cuda.is_available()
    pipe.send(None)
    while pipe.recv():
        start = time.perf_counter()
        details = job()
        if has_gpu:
            torch.cuda.synchronize()
        details = details if isinstance(details, dict) else {}
        seconds = details.get("seconds", time.perf_counter() - start)
        resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        pipe.send(
            Timing(seconds, torch.cuda.max_memory_allocated() if has_gpu else resident, details)
        )
