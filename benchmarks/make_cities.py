"""Draw a stand-in for Cityscapes, with its 21 cities, to run the real configs without the data."""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from vdfd_seg.datasets.readers import CITY_ORDER
from vdfd_seg.datasets.streets import LOOKS, write_streets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cities", type=int, default=21, help="the first so many")
    parser.add_argument("--images", type=int, default=30, help="per city")
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs to replace the drawn images")
    arguments = parser.parse_args()
    size = (arguments.width, arguments.width // 2)
    for city, look in zip(CITY_ORDER[: arguments.cities], cycle(LOOKS.values())):
        part = "val" if city in CITY_ORDER[-3:] else "train"
        write_streets(arguments.out, city, look, count=arguments.images, size=size, part=part)
    if arguments.photos:
        use_photos(arguments.photos, arguments.out, size)


def use_photos(photos: Path, root: Path, size: tuple[int, int]) -> None:
    """Enlarged and grainy, so that they take about as long to decode as Cityscapes' 2 MB."""
    random = np.random.default_rng(0)
    images = sorted(root.glob("leftImg8bit/*/*/*.png"))
    for image, photo in zip(images, cycle(sorted(photos.rglob("*.jpg")))):
        enlarged = np.asarray(Image.open(photo).resize(size))
        grainy = enlarged + random.normal(0, 2, (size[1], size[0], 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(image)


if __name__ == "__main__":
    main()
