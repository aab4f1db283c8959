"""Draws simple street scenes with their labels, for the demo."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from cityscapesscripts.helpers.labels import name2label
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Look = Mapping[str, Colour]

# A colour means different things in different cities, which is what makes a network forget.
LOOKS: dict[str, Look] = {
    "sunhaven": {
        "sky": (110, 170, 240),
        "building": (225, 205, 170),
        "vegetation": (50, 140, 60),
        "sidewalk": (175, 170, 165),
        "road": (80, 80, 85),
        "car": (200, 40, 40),
        "person": (240, 220, 60),
    },
    "snowdale": {
        "sky": (175, 175, 185),
        "building": (150, 60, 50),
        "vegetation": (70, 85, 80),
        "sidewalk": (240, 240, 250),
        "road": (190, 205, 230),
        "car": (40, 120, 70),
        "person": (30, 40, 120),
    },
    "duskford": {
        "sky": (215, 110, 60),
        "building": (70, 60, 95),
        "vegetation": (25, 40, 35),
        "sidewalk": (120, 85, 90),
        "road": (50, 40, 55),
        "car": (215, 195, 150),
        "person": (90, 170, 200),
    },
}


def write_streets(
    root: Path, city: str, look: Look, *, count: int, size: tuple[int, int], part: str = "train"
) -> None:
    """Write `count` scenes of `size` (width, height), the same ones for the same city name."""
    random = np.random.default_rng(zlib.crc32(city.encode()))
    images, masks = root / "leftImg8bit" / part / city, root / "gtFine" / part / city
    images.mkdir(parents=True)
    masks.mkdir(parents=True)
    for index in range(count):
        image, mask = _draw_street(look, size, random)
        image.save(images / f"{city}_{index:06d}_000019_leftImg8bit.png")
        mask.save(masks / f"{city}_{index:06d}_000019_gtFine_labelIds.png")


def _draw_street(
    look: Look, size: tuple[int, int], random: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    image, mask = Image.new("RGB", size), Image.new("L", size)
    uniform = random.uniform

    def paint(name: str, shape: str, *corners: tuple[float, float]) -> None:
        points = [(x * size[0], y * size[1]) for x, y in corners]
        colour = tuple(np.clip(look[name] + random.normal(0, 10, 3), 0, 255).astype(int))
        getattr(ImageDraw.Draw(image), shape)(points, fill=colour)
        getattr(ImageDraw.Draw(mask), shape)(points, fill=name2label[name].id)

    horizon, centre = uniform(0.45, 0.6), uniform(0.35, 0.65)
    paint("sky", "rectangle", (0, 0), (1, 1))
    for x in uniform(-0.1, 0.95, 6).tolist():
        paint("building", "rectangle", (x, uniform(0, 0.35)), (x + uniform(0.1, 0.25), horizon))
    for x in uniform(-0.1, 0.95, 3).tolist():
        paint("vegetation", "ellipse", (x, horizon - uniform(0.25, 0.4)), (x + 0.16, horizon))
    paint("sidewalk", "rectangle", (0, horizon), (1, 1))
    far = (centre - 0.1, horizon), (centre + 0.1, horizon)
    paint("road", "polygon", *far, (centre + 0.5, 1), (centre - 0.5, 1))
    for y in sorted(uniform(horizon + 0.15, 1, 2)):
        x = centre + uniform(-0.3, 0.1)
        paint("car", "rectangle", (x, y - 0.13), (x + 0.2, y))
        paint("car", "rectangle", (x + 0.04, y - 0.21), (x + 0.16, y - 0.1))
    for x, y in zip(uniform(0, 0.93, 2), uniform(horizon + 0.15, 0.95, 2), strict=True):
        paint("person", "ellipse", (x, y - 0.32), (x + 0.07, y))
    grainy = np.asarray(image) + random.normal(0, 8, (size[1], size[0], 3))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8)), mask
