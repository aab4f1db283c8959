"""The arguments that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Any

from ..api import Learned

# The flags below that go to a function of the same name unchanged.
PASSED_ON = ("amp", "data_root", "epochs", "imports", "options", "overwrite", "resume", "seed")


def add_config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a shipped one's name such as vdfd/demo")
    parser.add_argument("--data-root", metavar="DIR", help="the folder that holds the dataset")
    add_options_argument(parser)


def add_options_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        dest="options",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="change config keys, as in train_dataloader.batch_size=8",
    )


def add_checkpoint_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a run's task_N.pth")
    parser.add_argument(
        "--imports",
        metavar="MODULE",
        nargs="+",
        default=[],
        help="your modules that register parts of the model; a checkpoint imports nothing itself",
    )


def add_run_arguments(parser: ArgumentParser, default_folder: str, *, trains: bool = True) -> None:
    parser.add_argument("--work-dir", metavar="DIR", help=f"default: work_dirs/{default_folder}")
    earlier_run = parser.add_mutually_exclusive_group()
    earlier_run.add_argument("--overwrite", action="store_true", help="replace an earlier run")
    if trains:
        earlier_run.add_argument("--resume", action="store_true", help="go on from the last save")
        parser.add_argument("--epochs", metavar="N", type=positive, help="the length of a task")
        parser.add_argument("--seed", metavar="N", type=int, help="default: the config's, or 0")
    parser.add_argument(
        "--amp",
        action=BooleanOptionalAction,
        help="mixed precision; by default it is on where the hardware does it natively",
    )
    add_launcher_arguments(parser)


def add_launcher_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--launcher",
        choices=("none", "pytorch", "slurm"),
        default="none",
        help="what has started this as one of several processes: torchrun, or srun",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=positive,
        default=1800,
        help="how long to wait for another process; default: %(default)s",
    )


def run_learning(learn: Callable[..., Learned], arguments: Namespace, **own: Any) -> None:
    from ..engine import launched
    from ..evaluation import format_results

    shared = {key: value for key, value in vars(arguments).items() if key in PASSED_ON}
    with launched(arguments.launcher, arguments.timeout) as is_main:
        learned = learn(work_dir=arguments.work_dir, **shared, **own)
    if is_main:
        results = learned.results
        print(f"The model is {learned.checkpoint}", format_results(results), sep="\n")
        if (done := len(results.tasks)) < results.planned_tasks:
            print(f"Stopped after task {done} of {results.planned_tasks}. Go on with --resume.")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number from 1, not {text}")
    return int(text)
