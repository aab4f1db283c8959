"""Learn one more site, or new classes, from a checkpoint and a new folder alone."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from ..api import extend
from .shared import add_checkpoint_arguments, add_options_argument, add_run_arguments, run_learning

OWN = ("checkpoint", "new_classes", "new_colours", "old_data", "unlabelled")


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument(
        "--data-root",
        metavar="DIR",
        required=True,
        help="the new folder, with {img_dir,ann_dir}/{train,val}/",
    )
    several: dict[str, Any] = dict(nargs="+", action="extend", default=[])
    parser.add_argument(
        "--new-classes",
        metavar="NAME",
        help="with the ids of the checkpoint's dataset, or else the next ones",
        **several,
    )
    parser.add_argument(
        "--new-colours", metavar="R,G,B", type=colour, help="theirs, in colour masks", **several
    )
    parser.add_argument(
        "--unlabelled",
        type=int,
        choices=(0, 255),
        help="the masks' value for 'some known class'; default: 0 if class 0 is named background",
    )
    parser.add_argument(
        "--old-data", metavar="DIR", help="earlier data roots, to score their tasks", **several
    )
    add_options_argument(parser)
    add_run_arguments(parser, "extended/FOLDER")


def run(arguments: Namespace) -> None:
    run_learning(extend, arguments, **{key: getattr(arguments, key) for key in OWN})


def colour(text: str) -> list[int]:
    parts = text.split(",")
    if len(parts) != 3 or not all(part.strip().isdecimal() for part in parts):
        raise ArgumentTypeError(f"a colour is written as in 255,128,0, not {text}")
    return list(map(int, parts))
