"""Write a mask and an overlay for each image."""

import sys
from argparse import ArgumentParser, Namespace

from ..api import predict
from .shared import add_checkpoint_arguments, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("images", metavar="IMAGE_OR_DIR", nargs="+")
    parser.add_argument("--out", metavar="DIR", required=True, help="for masks/ and overlays/")
    parser.add_argument(
        "--scale",
        type=float,
        help="resize images by this, 1 for not at all; default: as the validation images were",
    )
    parser.add_argument(
        "--window",
        metavar="PIXELS",
        type=positive,
        help="slide a window of this side; default: 1024, on images too large to run whole",
    )


def run(arguments: Namespace) -> None:
    masks = predict(
        arguments.checkpoint,
        arguments.images,
        arguments.out,
        scale=arguments.scale,
        window=arguments.window,
        imports=arguments.imports,
        progress=_show_progress,
    )
    print(f"Wrote the masks and overlays of {len(masks)} images to {arguments.out}.")


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"{done}/{total}", end="\r", file=sys.stderr)
