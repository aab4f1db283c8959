"""unfinished_task.pth: how far the training of the present task has come."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..errors import Stopped
from ..evaluation import Results
from .checkpoint import read_run_state, write_run_state
from .data_hashes import TaskHashes
from .guards import FiniteLossHook
from .interruption import Interruption
from .processes import highest


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """It adds to the checkpoint of the task before, from which teachers and anchors are made."""

    config: dict[str, Any]
    results: Results  # of the tasks before
    hashes: Sequence[TaskHashes] = ()  # of every planned task
    stage: int = 0
    iteration: int = 0  # how many are done
    seconds: float = 0
    state: dict[str, Any] | None = None  # None until training has begun

    @property
    def task(self) -> int:
        return len(self.results.tasks) + 1

    def save(self, path: Path) -> None:
        write_run_state(path, vars(self))

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        advice = "Restore it, or move it away to begin its task again."
        with read_run_state(path, "iteration", advice=advice) as state:
            return cls(**state)


class SnapshotHook(Hook):
    """Saves by elapsed time, on a signal and at a stage's end, and restores `start`."""

    priority = "VERY_LOW"

    def __init__(self, start: Snapshot, path: Path, interruption: Interruption) -> None:
        self.stage = start.stage
        self.guard = FiniteLossHook()
        self._start, self._path, self._interruption = start, path, interruption
        self._began = self._saved_at = time.monotonic()
        self._is_saved = True

    @property
    def seconds(self) -> float:
        """Spent on the task so far, less the work that was lost."""
        return self._start.seconds + time.monotonic() - self._began

    def before_train_epoch(self, runner: Runner) -> None:
        """By now the other hooks have prepared the task, from the weights that it began with."""
        if state := self._start.state:
            _restore(runner, state, self._start.iteration)
            self._start = replace(self._start, state=None)
        self._interruption.can_wait = True

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        self._is_saved = False
        if not runner.optim_wrapper.should_update():  # Gradients are being accumulated.
            return
        is_due = time.monotonic() - self._saved_at >= 60 * self._start.config["save_minutes"]
        if any(agreed := highest(self._interruption.signal, is_due)):
            self._save(runner, batch_idx + 1)
        if agreed[0]:
            raise self._stopped(agreed[0], batch_idx + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        """No training is lost, whatever becomes of the passes and the scoring."""
        if not self._is_saved:
            self._save(runner, runner.iter)
        self._interruption.can_wait = False
        if self._interruption.signal:
            raise self._stopped(self._interruption.signal, runner.iter)

    def _save(self, runner: Runner, iteration: int) -> None:
        self.guard.check(runner)  # The last good state must not give way to a diverged one.
        if is_main_process():
            state = _state_of(runner, is_done=iteration == runner.max_iters)
            place = dict(stage=self.stage, iteration=iteration, seconds=self.seconds)
            replace(self._start, state=state, **place).save(self._path)  # type: ignore[arg-type]
        highest(0)  # torchrun ends all processes when one has ended, so none leaves before this.
        self._saved_at, self._is_saved = time.monotonic(), True

    def _stopped(self, number: int, iteration: int) -> Stopped:
        return Stopped(number, f"Task {self._start.task} is saved after iteration {iteration}.")


def _state_of(runner: Runner, *, is_done: bool) -> dict[str, Any]:
    state: dict[str, Any] = {"state_dict": runner.model.state_dict()}
    if not is_done:
        state["optimizer"] = runner.optim_wrapper.state_dict()
        # Only a scheduler's numbers change. The rest follows from the config, and may be code.
        state["param_schedulers"] = [
            {key: value for key, value in one.state_dict().items() if type(value) in (int, float)}
            for one in runner.param_schedulers
        ]
    runner.call_hook("before_save_checkpoint", checkpoint=state)
    return state


def _restore(runner: Runner, state: dict[str, Any], iteration: int) -> None:
    runner._resume = True  # mmengine's hooks ask for this.
    runner.call_hook("after_load_checkpoint", checkpoint=state)
    runner.model.load_state_dict(state["state_dict"])
    if "optimizer" in state:
        runner.optim_wrapper.load_state_dict(state["optimizer"])
        _match_parameter_strides(runner.optim_wrapper.optimizer)
        runner.optim_wrapper.initialize_count_status(runner.model, iteration, runner.max_iters)
        for scheduler, kept in zip(runner.param_schedulers, state["param_schedulers"], strict=True):
            scheduler.load_state_dict(kept)
    runner.train_loop.iter = iteration
    state.clear()  # Whoever read it would otherwise hold a second network for the whole run.


def _match_parameter_strides(optimizer: torch.optim.Optimizer) -> None:
    """Give each state tensor its parameter's memory format, which may differ from the saved one.

    Fused optimizers on a CPU pair elements by their memory offset, and ignore the strides.
    """
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if torch.is_tensor(value) and value.ndim > 1 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
