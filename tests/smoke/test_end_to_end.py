"""The main commands, which `make test-3.15` and `make test-fork` run in their environments."""

import json
from functools import partial

import numpy as np
from helpers import VDFD, assert_same_run, class_config, classify, read_json, train
from PIL import Image
from processes import ITERATION, Strike, alone, together


def test_cities_are_learned_resumed_scored_and_compared(cli, cities):
    learn = partial(train, VDFD, cities, options=["save_minutes=0"], epochs=8)
    alone(learn("whole"))
    alone(learn("killed"), Strike(ITERATION, 20), status=-9)
    alone(learn("killed", "--resume"))
    assert_same_run("whole", "killed")
    final = read_json("whole/results.json")["final"]
    scores = alone(["test", "whole/resolved_config.py", "whole/task_3.pth", "--json"]).out
    assert json.loads(scores)["overall"] == final > 5
    assert "vdfd" in cli("compare", "whole", "--out", "report")


def test_two_processes_learn_new_classes(cli, voc):
    together(train(class_config("plop"), voc, "run", epochs=1))
    assert len(read_json("run/results.json")["matrix"]) == 3


def test_images_are_classified(cli, folders):
    cli(*classify("vdfd", folders, "run", "--until-task", 2, epochs=10))
    assert read_json("run/results.json")["matrix"][0][0] > 80


def test_a_trained_model_predicts_its_validation_masks(cli, own_run):
    cli("predict", own_run / "run/task_1.pth", own_run / "north/img_dir/val", "--out", "out")
    actual, expected = (
        np.stack([Image.open(f"{directory}/{index}.png") for index in range(4)])
        for directory in ("out/masks", own_run / "north/ann_dir/val")
    )
    assert (actual == expected).mean() > 0.9
