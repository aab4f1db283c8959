"""Learn a config's tasks in order, scoring and saving after each."""

from argparse import ArgumentParser, Namespace

from ..api import train
from .shared import add_config_arguments, add_run_arguments, positive, run_learning


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--until-task", metavar="N", type=positive, help="stop after task N")
    parser.add_argument(
        "--first-task",
        metavar="CHECKPOINT",
        help="take the weights of another method's task_1.pth instead of training them",
    )
    add_run_arguments(parser, "METHOD/CONFIG")


def run(arguments: Namespace) -> None:
    own = dict(until_task=arguments.until_task, first_task=arguments.first_task)
    run_learning(train, arguments, config=arguments.config, **own)
