import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    OWN_COLOURS,
    REPOSITORY,
    own_config,
    read_json,
    run,
    same_weights,
    shown_tasks,
    write_folder,
)
from PIL import Image
from processes import ITERATION, Strike, alone
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_the_template_learns_a_flat_folder(own_run):
    results = read_json(own_run / "run/results.json")
    assert (results["tasks"], results["classes"]) == (["all"], ["background", "red", "green"])
    assert results["final"] > 60


def test_folders_or_groups_of_them_are_the_tasks(cli):
    for seed, domain in enumerate(["west", "east", "süd ost"]):
        write_folder("data", domain=domain, seed=seed, counts=(2, 1))

    def names(*options):
        return [task["name"] for task in shown_tasks(cli, own_config("mine.py"), "data", *options)]

    assert names() == ["east", "süd ost", "west"]
    assert names("scenario.order=[[west,east]]") == ["west+east"]
    assert names("scenario.order=['süd ost',['west','east']]") == ["süd ost", "west+east"]


@pytest.mark.parametrize("first", [["green", "blue"], ["background", "green", "blue"]])
def test_groups_of_classes_are_the_tasks(cli, first):
    write_folder("data", shown=(1, 2, 3))
    scenario = dict(mode="overlapped", order=[first, "red"])
    config = own_config("mine.py", ["background", "red", "green", "blue"], scenario=scenario)
    assert [task["name"] for task in shown_tasks(cli, config, "data")] == ["green+blue", "red"]


def test_colour_masks_with_a_palette_give_the_same_weights(cli):
    write_folder("ids")
    for mask in write_folder("colours").glob("ann_dir/*/*.png"):
        Image.fromarray(np.array(OWN_COLOURS, np.uint8)[np.array(Image.open(mask))]).save(mask)
    for name, palette in (("ids", None), ("colours", OWN_COLOURS[:3])):
        config = own_config(f"{name}.py", palette=palette)
        cli("train", config, "--data-root", name, "--work-dir", f"{name}-run", "--epochs", 1)
    assert same_weights("ids-run/task_1.pth", "colours-run/task_1.pth")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("classes=None", "Set classes=[...]"),
        ("classes=crop", "a list of 2 to 254 names"),
        ("classes=[a,b,a]", "two classes named a"),
        ("palette=[(0,0,0)]", "palette does not match classes"),
        ("palette=[red,green,blue]", "three numbers from 0 to 255"),
        ("view_size=big", "a whole number"),
        ("scenario={'order':[['a'],['b']],'split':'1-1'}", "set split to None"),
        ("vis_backends=[{'type':'Tensorbord'}]", "Tensorbord"),
    ],
)
def test_a_fault_in_the_template_is_named(cli, option, message):
    flags = ["--data-root", write_folder("data"), "--cfg-options", option]
    assert message in cli.error("train", own_config("mine.py"), *flags)


def test_tensorboard_gets_one_count_of_steps_over_tasks_kills_and_extensions(cli):
    for seed, domain in enumerate(["east", "west"]):
        write_folder("data", domain=domain, seed=seed)
    backends = "vis_backends=[{'type':'TensorboardVisBackend'}]"
    flags = ["--epochs", 5, "--resume", "--cfg-options", backends]
    train = ["train", own_config("mine.py"), "--data-root", "data", "--work-dir", "run", *flags]
    alone(train, Strike(ITERATION, 20, 15), status=143)
    alone(train)
    new = write_folder("new", seed=2)
    cli("extend", "run/task_2.pth", "--data-root", new, "--work-dir", "more", *flags)

    def points(work_dir, tag):
        events = EventAccumulator(f"{work_dir}/vis_data").Reload().Scalars(tag)
        return [(event.step, pytest.approx(event.value)) for event in events]

    assert points("run", "train/task") == [(1, 1), (11, 1), (16, 2), (26, 2)]
    assert points("more", "train/task") == [(31, 3), (41, 3)]
    curve = read_json("run/results.json")["curve"]
    assert points("run", "score/mIoU") == [(15, curve[0]), (30, curve[1])]
    assert len(points("run", "train/vdfd.loss_drift")) == 2
    assert read_json("more/results.json")["iterations"] == [15, 15, 15]


def test_the_core_keeps_old_tasks_in_a_plain_loop():
    done = run(sys.executable, "-X", "importtime", Path(REPOSITORY, "examples/plain_pytorch.py"))
    plain, vdfd = (list(map(float, line.split()[-3:])) for line in done.stdout.splitlines())
    assert sum(vdfd[:2]) < sum(plain[:2]) / 3
    assert vdfd[2] < 0.05
    assert "mmengine" not in done.stderr
