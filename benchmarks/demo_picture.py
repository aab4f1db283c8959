"""Draw the README's picture from the two runs of `make demo`."""

import json
import tempfile
from pathlib import Path

from cityscapesscripts.helpers.labels import id2label
from PIL import Image, ImageDraw

import vdfd_seg

DATA, RUNS = Path("data/demo"), Path("work_dirs")
METHODS = {"Fine-tuning": "finetune", "VDFD": "vdfd"}
WIDTH, HEIGHT, GAP, TOP, LEFT = 192, 96, 4, 22, 104


def labels_of(image: Path) -> Image.Image:
    name = image.name.replace("leftImg8bit", "gtFine_labelIds")
    mask = Image.open(DATA / "gtFine/train" / image.parent.name / name)
    mask.putpalette([value for label in range(34) for value in id2label[label].color])
    return mask


def main() -> None:
    tasks = json.loads((RUNS / "vdfd/demo/tasks.json").read_text())["tasks"]
    images = [DATA / task["held_out"][0] for task in tasks]
    columns = {"Image": list(map(Image.open, images)), "Labels": list(map(labels_of, images))}
    for title, method in METHODS.items():
        with tempfile.TemporaryDirectory() as out:
            masks = vdfd_seg.predict(RUNS / method / "demo/task_3.pth", images, out)
            columns[title] = [Image.open(masks[image]).convert("RGB") for image in images]

    size = (LEFT + len(columns) * (WIDTH + GAP), TOP + len(tasks) * (HEIGHT + GAP))
    draw = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    for column, (title, pictures) in enumerate(columns.items()):
        left = LEFT + column * (WIDTH + GAP)
        draw.text((left, 3), title, "black", font_size=14)
        for row, picture in enumerate(pictures):
            sheet.paste(picture.convert("RGB"), (left, TOP + row * (HEIGHT + GAP)))
    for row, task in enumerate(tasks):
        place = (4, TOP + row * (HEIGHT + GAP) + HEIGHT // 2 - 8)
        draw.text(place, f"{task['number']}. {task['name']}", "black", font_size=14)
    sheet.save("docs/demo.png", optimize=True)


if __name__ == "__main__":
    main()
