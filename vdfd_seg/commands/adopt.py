"""Make task_1.pth of an ordinary MMSegmentation model, while its training images still exist."""

from argparse import ArgumentParser, Namespace

from ..api import adopt
from .shared import add_config_arguments, add_run_arguments, run_learning


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="the weights that were trained with that config")
    add_run_arguments(parser, "adopted/CONFIG", trains=False)


def run(arguments: Namespace) -> None:
    run_learning(adopt, arguments, config=arguments.config, checkpoint=arguments.checkpoint)
