"""Several processes as one run. With a single process, all of this does nothing."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed
from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, init_dist, is_main_process

from ..compat import WORKER_START_METHOD, launchers_without_gpus
from ..errors import Stopped, UserError, bullet_list, find_memory_error, summarize_error

LAUNCHER_VARIABLES = {
    "pytorch": ("RANK", "torchrun or tools/dist_train.sh"),
    "slurm": ("SLURM_PROCID", "srun"),
}
SECONDS_FOR_THE_OTHERS = 5
# Both are gloo groups, so that agreeing on something never waits for a GPU.
_groups: dict[str, Any] = {"prompt": None, "patient": None}


@contextmanager
def launched(launcher: str, timeout: int) -> Iterator[bool]:
    """Join the others, and say whether this is the main one. Only the first to fail says why."""
    if launcher == "none":
        yield True
        return
    _join(launcher, timeout)
    try:
        yield is_main_process()
    except BaseException as error:
        is_lost = has_lost_a_process(error)
        is_expected = is_lost or isinstance(error, UserError | OSError | Stopped)
        is_expected |= find_memory_error(error) is not None
        if is_expected and not _is_first_to_fail(waits=not is_lost):
            raise SystemExit(error.status if isinstance(error, Stopped) else 1) from None
        if is_lost:
            raise UserError(
                f"Another process of this run has ended, or has not answered for {timeout} "
                "seconds. Go on with --resume."
            ) from error
        raise
    distributed.barrier(_groups["patient"])
    distributed.destroy_process_group()


def on_main[Result](work: Callable[[], Result]) -> Result:
    """The main process does it, however long that takes, and all get the result."""
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = work()
        except (UserError, OSError) as error:
            outcome[1] = error
    broadcast_object_list(outcome, group=_groups["patient"])
    result, fault = outcome
    if fault:
        raise fault
    return result


def main_first[Result](work: Callable[[], Result]) -> Result:
    """All do it, the others once the main process has filled the caches."""
    results: list[Result] = []
    on_main(lambda: results.append(work()))
    return results[0] if results else work()


def require_agreement(settings: Mapping[str, Any]) -> None:
    """Nodes are started one by one, and may differ in their flags or their GPUs."""
    mains = on_main(lambda: settings)
    if keys := [key for key in {**mains, **settings} if mains.get(key) != settings.get(key)]:
        faults = (f"{key} is {settings.get(key)}, and not {mains.get(key)}" for key in keys)
        raise UserError(
            f"Process {distributed.get_rank()} differs from the first. Give every node the same "
            f"command, with --no-amp if their hardware differs.\n{bullet_list(faults)}"
        )


def highest(*numbers: int) -> list[int]:
    """Of each number, over the processes."""
    if not distributed.is_initialized():
        return list(numbers)
    gathered = torch.tensor(numbers)
    distributed.all_reduce(gathered, distributed.ReduceOp.MAX, _groups["prompt"])
    return gathered.tolist()


def is_first_on_its_node() -> bool:
    return not distributed.is_initialized() or os.environ["LOCAL_RANK"] == "0"


def has_lost_a_process(error: BaseException) -> bool:
    """gloo has no error class of its own."""
    return isinstance(error, distributed.DistError) or "/gloo/" in str(error)


def _join(launcher: str, timeout: int) -> None:
    variable, starter = LAUNCHER_VARIABLES[launcher]
    if variable not in os.environ:
        raise UserError(f"--launcher {launcher} needs {variable}. Start the run with {starter}.")
    if distributed.is_torchelastic_launched():
        threading.Thread(target=_stop_with, args=[os.getppid()], daemon=True).start()
    has_gpus = get_device() == "cuda"
    on_this_node = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0))) + 1
    if has_gpus and on_this_node > (gpus := torch.cuda.device_count()):
        raise UserError(
            f"Process {on_this_node} of this node sees only {gpus} GPUs. Start one process a GPU, "
            "and let each see all of its node's; in Slurm, with --gpus-per-node."
        )
    if multiprocessing.get_start_method(allow_none=True) is None:  # init_dist would set spawn.
        multiprocessing.set_start_method(WORKER_START_METHOD)
    try:
        with launchers_without_gpus():
            init_dist(launcher, backend="nccl" if has_gpus else "gloo", timeout=timeout)
    except (distributed.DistError, ValueError) as error:
        reason = summarize_error(error)
        raise UserError(
            f"The processes could not meet. Check MASTER_ADDR and MASTER_PORT: {reason}"
        ) from error
    for name, limit in (("prompt", timedelta(seconds=timeout)), ("patient", timedelta(days=1))):
        _groups[name] = distributed.new_group(backend="gloo", timeout=limit)


def _stop_with(parent: int) -> None:
    """torchrun gives its processes sessions of their own, which a SIGKILL to it does not reach."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _is_first_to_fail(*, waits: bool) -> bool:
    """If it `waits`, the main process keeps the store open for the others."""
    store, count = distributed.distributed_c10d._get_default_store(), 1
    with suppress(distributed.DistError):  # The store may have gone with the main process.
        count = store.add("failures", 1)
        deadline = time.monotonic() + SECONDS_FOR_THE_OTHERS
        while waits and is_main_process() and time.monotonic() < deadline:
            if store.add("failures", 0) == distributed.get_world_size():
                break
            time.sleep(0.05)
    return count == 1
