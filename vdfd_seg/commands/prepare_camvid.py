"""Lay out the 11-class CamVid download as four drives, for the camvid configs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("download", type=Path, help="the CamVid folder of SegNet-Tutorial")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("data/camvid"), help="default: %(default)s"
    )


def run(arguments: Namespace) -> None:
    from ..datasets.camvid import prepare_camvid

    frames = prepare_camvid(arguments.download, arguments.out)
    print(f"Wrote {frames} frames to {arguments.out}.")
