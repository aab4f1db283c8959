"""The work directory of a run: who may write to it, and what is in it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.config import Config

from ..errors import UserError
from ..files import (
    create_directory,
    is_file,
    path_exists,
    redirect_writes,
    replacing,
    write_atomically,
    write_json,
)
from ..outputs import OutputDirectory, Transaction, legacy
from ..scenarios import Plan
from .config import RESOLVED_CONFIG
from .log import start_log_file
from .processes import on_main

LOCAL_BACKEND_FILES = ("config.py", "scalars.json")


class WorkDir:
    """Within `claim`, each `files.replacing` of one of the run's files goes through `_write`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / RESOLVED_CONFIG
        self.log = path / "train.log"
        self.predictions = path / "predictions"
        self.report = path / "report.html"
        self.results = path / "results.json"
        self.snapshot = path / "unfinished_task.pth"
        self.tasks = path / "tasks.json"
        self.vis_data = path / "vis_data"
        self._defers_commit = False
        self._initial_event_files: set[Path] = set()
        self._scalars = self.vis_data / "scalars.json"
        self._old_scalars_size = 0  # LocalVisBackend appends to an earlier run's file.

    @cached_property
    def _outputs(self) -> OutputDirectory:
        return OutputDirectory(
            self.path,
            "train",
            is_legacy_output=partial(legacy.is_run_output, self.path),
            main_file=self.tasks,
            is_mutable=lambda file: (
                file in (self.log, self.snapshot) or file.parent == self.vis_data
            ),
            option="--work-dir",
        )

    @cached_property
    def _transaction(self) -> Transaction:
        return Transaction(self._outputs)

    def checkpoint(self, task_number: int) -> Path:
        return self.path / f"task_{task_number}.pth"

    def prediction(self, task_number: int, preview: int) -> Path:
        """After a task, the mask predicted for an image of `Plan.previews`, counted from 1."""
        return self.predictions / f"task_{task_number}_image_{preview}.png"

    def saved_tasks(self) -> list[int]:
        matches = (
            re.fullmatch(r"task_([1-9]\d*)\.pth", file.name) for file in self.path.glob("*.pth")
        )
        return sorted(int(match[1]) for match in matches if match)

    def can_resume(self) -> bool:
        return bool(self.saved_tasks()) or path_exists(self.snapshot)

    def contains_run(self) -> bool:
        is_recorded = any(
            is_file(file) and self._outputs.is_recorded(file) for file in (self.config, self.tasks)
        )
        return is_recorded or legacy.contains_run(self.path)

    def refuse_if_used(self) -> None:
        if not self.contains_run():
            self._outputs.validate(self._list_checkpoints())
        advice = "replace it with --overwrite, or choose another --work-dir"
        if self.can_resume():
            raise UserError(f"{self.path} holds an earlier run. Go on with --resume, {advice}.")
        if path_exists(self.results):
            raise UserError(
                f"{self.path} holds an earlier run's results, but none of its checkpoints. "
                f"Restore the last one to resume it, {advice}."
            )

    def refuse_to_hold(self, source: Path) -> None:
        if source.resolve() in (self.checkpoint(n).resolve() for n in self.saved_tasks()):
            raise UserError(
                f"{source} must stay as it is, with the files beside it. Choose another --work-dir."
            )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Only the main process reads and writes here."""
        with ExitStack() as exit_stack:
            on_main(lambda: self._open(exit_stack))
            yield

    def _open(self, exit_stack: ExitStack) -> None:
        self._lock(exit_stack)
        self._outputs.validate([self.log, self.report, self.results, self.snapshot])
        for directory in (self.path, self.predictions):
            self._outputs.remove_drafts(directory)
        if self.contains_run():
            if not path_exists(self.log):
                self._create_log()
            for runner_directory in self.path.glob(f"{'[0-9]' * 8}_{'[0-9]' * 6}"):
                with suppress(OSError):
                    runner_directory.rmdir()
        self._initial_event_files = self._list_event_files()
        exit_stack.callback(self._close_event_files)
        exit_stack.enter_context(self._transaction)
        exit_stack.enter_context(redirect_writes(self._write))

    def _lock(self, exit_stack: ExitStack) -> None:
        def remove_unused_lock_file() -> None:
            if not self.contains_run():
                lock_file.unlink(missing_ok=True)

        if is_file(self.path):
            raise UserError(f"{self.path} is a file. Pass a directory to --work-dir.")
        exit_stack.enter_context(create_directory(self.path))
        lock_file = self.path / ".lock"
        is_new = not path_exists(lock_file)
        try:
            exit_stack.enter_context(FileLock(lock_file).acquire(timeout=0))
        except Timeout as error:
            raise UserError(
                f"Another run is using {self.path}. Wait for it, or choose another --work-dir."
            ) from error
        if is_new:
            exit_stack.callback(remove_unused_lock_file)

    def start(self, config: Config, plan: Plan) -> None:
        """Fix the recipe and the images of a new run. Its first save removes an earlier run."""
        on_main(lambda: self._start(config, plan))

    def _start(self, config: Config, plan: Plan) -> None:
        replaces_run = self.can_resume() or path_exists(self.results)
        previews = self.predictions.glob("task_*_image_*.png")
        event_files = filter(self._outputs.owns, self._initial_event_files)
        # In this order, whatever a kill leaves of the earlier run can be resumed.
        self._transaction.obsolete += [self.snapshot, self.results, self.report]
        self._transaction.obsolete += [*self._list_checkpoints(), *previews, *event_files]
        self._defers_commit = True
        write_json(self.tasks, asdict(plan))
        with replacing(self.config) as draft:
            config.dump(draft)
        self._transaction.validate()
        if config.vis_backends:
            backend_files = [self.vis_data / name for name in LOCAL_BACKEND_FILES]
            self._outputs.validate(backend_files)
            self._outputs.record({file: file for file in backend_files})
            self._old_scalars_size = self._scalars.stat().st_size if is_file(self._scalars) else 0
        if replaces_run:
            with replacing(self.log) as draft:
                start_log_file(draft)  # It stays open when the commit renames it.
            return
        self._commit()
        self._create_log()
        self.log.write_text("")
        start_log_file(self.log)

    @contextmanager
    def _write(self, target: Path) -> Iterator[Path]:
        is_save = target.parent == self.path and target.suffix == ".pth"
        named_files = (self.config, self.log, self.report, self.results, self.tasks)
        if not (is_save or target in named_files or target.parent == self.predictions):
            with write_atomically(target) as draft:
                yield draft
            return
        with self._transaction.stage(target) as draft:
            yield draft
        if is_save or not self._defers_commit:
            self._commit()

    def _commit(self) -> None:
        self._transaction.commit()
        self._defers_commit = False
        self._record_event_files()
        if self._old_scalars_size:
            with write_atomically(self._scalars) as draft:
                draft.write_bytes(self._scalars.read_bytes()[self._old_scalars_size :])
            self._old_scalars_size = 0

    def _create_log(self) -> None:
        self._outputs.record({self.log: self.log})
        self.log.touch()

    def _list_checkpoints(self) -> list[Path]:
        return list(map(self.checkpoint, self.saved_tasks()))

    def _list_event_files(self) -> set[Path]:
        return set(self.vis_data.glob("events.out.tfevents.*"))

    def _record_event_files(self) -> None:
        new_files = self._list_event_files() - self._initial_event_files
        self._outputs.record({file: file for file in new_files})

    def _close_event_files(self) -> None:
        """The curves of a run that never replaced the earlier one must not join that run's."""
        if self._defers_commit:
            for file in self._list_event_files() - self._initial_event_files:
                file.unlink()
            if self._old_scalars_size:
                os.truncate(self._scalars, self._old_scalars_size)
        else:
            self._record_event_files()

    def read_plan(self) -> Plan:
        advice = "It fixes the images of each task, so restore it beside the checkpoint."
        if not path_exists(self.tasks):
            raise UserError(f"{self.tasks} is missing. {advice}")
        try:
            return Plan.from_dict(json.loads(self.tasks.read_bytes()))
        except (KeyError, TypeError, ValueError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise UserError(f"{self.tasks} is not a valid plan ({reason}). {advice}") from error
