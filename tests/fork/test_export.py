"""The onedl fork imports without compiled operators, so it can load an export by itself."""

import sys
from importlib.metadata import packages_distributions

import pytest
from helpers import run, write_folder

pytestmark = pytest.mark.skipif(
    "onedl-mmsegmentation"
    not in {name.replace("_", "-") for name in packages_distributions()["mmseg"]},
    reason="this is not the fork's environment",
)

USE_THE_EXPORT = """
import importlib.util, numpy, PIL.Image, sys
from mmseg.apis import inference_model, init_model

assert importlib.util.find_spec("vdfd_seg") is None
model = init_model("plain/config.py", "plain/model.pth", "cpu")
mask = inference_model(model, sys.argv[1]).pred_sem_seg.data[0]
assert numpy.array_equal(mask, PIL.Image.open("out/masks/0.png"))
print(*model.dataset_meta["classes"], len(model.dataset_meta["palette"]), len(mask.unique()))
"""


def test_an_export_predicts_the_same_without_this_package(cli, own_run):
    new = ["--data-root", write_folder("new", (1, 2, 3), seed=1), "--new-classes", "blue"]
    cli("extend", own_run / "run/task_1.pth", *new, "--work-dir", "run", "--epochs", 15)
    cli("predict", "run/task_2.pth", "new/img_dir/val", "--out", "out")
    cli("export", "run/task_2.pth", "--out", "plain")
    done = run(sys.executable, "-I", "-c", USE_THE_EXPORT, "new/img_dir/val/0.png")
    assert done.stdout.splitlines()[-1] == "background red green blue 4 4"
