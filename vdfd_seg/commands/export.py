"""Write a config and weights that MMSegmentation loads without this package."""

from argparse import ArgumentParser, Namespace

from ..api import export
from .shared import add_checkpoint_arguments, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="for config.py and model.pth")
    parser.add_argument(
        "--onnx", action="store_true", help="add model.onnx, checked against onnxruntime"
    )
    parser.add_argument(
        "--onnx-size",
        metavar=("HEIGHT", "WIDTH"),
        nargs=2,
        type=positive,
        help="the same, for a network that exports only for one size of image",
    )


def run(arguments: Namespace) -> None:
    files = export(
        arguments.checkpoint,
        arguments.out,
        onnx=arguments.onnx,
        onnx_size=arguments.onnx_size and tuple(arguments.onnx_size),
        imports=arguments.imports,
    )
    print(f"Wrote {', '.join(map(str, files))}.")
