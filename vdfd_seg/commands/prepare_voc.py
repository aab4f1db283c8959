"""Build Pascal VOC 2012's augmented training set from the downloads of VOC and SBD."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "voc",
        metavar="VOC",
        type=Path,
        help="VOCtrainval_11-May-2012.tar, or its unpacked folder, which is extended in place",
    )
    parser.add_argument(
        "sbd", metavar="SBD", type=Path, help="benchmark.tgz, or its unpacked folder"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="where VOC's archive is unpacked, as DIR/VOCdevkit/VOC2012; default: data",
    )


def run(arguments: Namespace) -> None:
    from ..datasets.voc import OFFICIAL_COUNT, prepare_voc

    root, images = prepare_voc(arguments.voc, arguments.sbd, arguments.out)
    print(f"Wrote the masks and the list of {images:,} training images to {root}.")
    if images != OFFICIAL_COUNT:
        print(f"The official downloads give {OFFICIAL_COUNT:,}, so this is not the usual set.")
