"""Learn many small tasks in one process, and print its memory and its time per task as it goes."""

import argparse
import resource
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import cycle
from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from vdfd_seg import methods  # noqa: F401
from vdfd_seg.datasets.streets import LOOKS, write_streets
from vdfd_seg.engine import Experiment, learn_tasks, load_config

LINES = 10


@HOOKS.register_module()
class MemoryHook(Hook):
    def __init__(self, interval: int) -> None:
        self.interval, self.last = interval, time.process_time()

    def before_train(self, runner: Runner) -> None:
        if (task := runner.model.task.number) % self.interval == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            seconds, self.last = time.process_time() - self.last, time.process_time()
            print(
                f"task {task:4}: {pages * resource.getpagesize() / 1e6:6.0f} MB resident, "
                f"{runner.model.stored_bytes() / 1e6:5.1f} MB of it the method's; "
                f"{seconds / self.interval:5.2f} CPU seconds a task",
                file=sys.stderr,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="?", default="vdfd")
    parser.add_argument("--tasks", type=int, default=200)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Path(folder, "out").open("w") as out:
        cities = [f"city{number}" for number in range(arguments.tasks)]
        for city, look in zip(cities, cycle(LOOKS.values())):
            write_streets(Path(folder, "data"), city, look, count=5, size=(32, 16))
        options = [f"scenario.order={cities}", "train_dataloader.dataset.pipeline.2.size=16"]
        options += ["train_dataloader.batch_size=4", "val_dataloader.batch_size=64"]
        options += ["schedule.first.epochs=2", "schedule.later.epochs=2"]
        places = dict(data_root=f"{folder}/data", work_dir=f"{folder}/run")
        config = load_config(f"{arguments.method}/demo", options, **places)
        config.custom_hooks.append(dict(type="MemoryHook", interval=arguments.tasks // LINES))
        with redirect_stdout(out):
            learn_tasks(Experiment(config))


if __name__ == "__main__":
    main()
