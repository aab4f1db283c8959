import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import (
    VDFD,
    assert_same_run,
    class_config,
    classify,
    own_config,
    read_checkpoint,
    read_json,
    same_weights,
    train,
    write_folder,
)
from processes import ITERATION, Strike, alone, together

import vdfd_seg

BLUE = 3


@pytest.fixture
def model(own_run, cli):
    """On another machine: the checkpoint alone."""
    return shutil.copy(own_run / "run/task_1.pth", "model.pth")


def extend(checkpoint, folder, work_dir, *flags):
    return ["extend", checkpoint, "--data-root", folder, "--work-dir", work_dir, *flags]


def test_extending_equals_the_next_task_of_a_run(cli):
    for seed, domain in enumerate(["east", "west"]):
        write_folder("both", domain=domain, seed=seed)
    config = own_config("mine.py")
    cli("train", config, "--data-root", "both", "--work-dir", "run", "--epochs", 2)
    before = Path("run/task_1.pth").read_bytes()
    for kind in ("img_dir", "ann_dir"):
        shutil.rmtree(f"both/{kind}/train/east")

    cli(*extend("run/task_1.pth", "both", "more"))
    assert same_weights("run/task_2.pth", "more/task_2.pth")
    whole, extended = read_json("run/results.json"), read_json("more/results.json")
    assert (whole["tasks"], whole["matrix"]) == (extended["tasks"], extended["matrix"])
    assert Path("run/task_1.pth").read_bytes() == before
    assert [file.name for file in Path("more").glob("*.pth")] == ["task_2.pth"]


def test_old_tasks_are_scored_where_given_any_number_of_times(cli, model, own_run):
    out = cli(*extend(model, write_folder("south", seed=1), "two"))
    assert "Not scored, for lack of validation images: all." in out
    assert read_json("two/results.json")["matrix"][-1][0] is None

    shutil.copytree(own_run / "north", "north", ignore=shutil.ignore_patterns("train"))
    new = write_folder("west", seed=2, counts=(12, 0))
    out = cli(*extend("two/task_2.pth", new, "three", "--old-data", "north", "south"))
    assert "Not scored, for lack of validation images: west." in out
    results = read_json("three/results.json")
    assert results["tasks"] == ["all", "south", "west"]
    assert min(results["matrix"][-1][:2]) > 60
    assert len(read_checkpoint("three/task_3.pth")["memory"]["vdfd"]) == 3
    scores = json.loads(cli("test", "three/resolved_config.py", "three/task_3.pth", "--json"))
    assert scores["per_task"] == results["matrix"][-1]
    cli("compare", "three", "--out", "report")

    shutil.move("south", "renamed")
    again = extend("three/task_3.pth", write_folder("east", seed=3), "four", "--old-data")
    cli(*again, "renamed")
    assert [score is None for score in read_json("four/results.json")["matrix"][-1]] == [1, 0, 1, 0]

    without_hashes = read_checkpoint("three/task_3.pth")
    del without_hashes["hashes"]
    torch.save(without_hashes, "three/task_3.pth")
    again = extend("three/task_3.pth", "east", "five", "--old-data")
    assert "could be those of north and of south" in cli.error(*again, "renamed")
    assert "does not hold all held-out images" in cli.error(*again, "west")


def test_a_task_without_any_validation_image_is_learned(cli, model):
    out = cli(*extend(model, write_folder("south", seed=1, counts=(4, 0)), "two"))
    assert "images: all, south." in out
    assert read_json("two/results.json")["final"] is None


@pytest.mark.parametrize("hidden", [{1: 0, 2: 0}, {}], ids=["only-new", "all-labelled"])
def test_a_new_class_is_learned_and_the_old_ones_stay(cli, model, own_run, hidden):
    new = write_folder("south", (1, 2, BLUE), labels=hidden, seed=1)
    flags = ["--new-classes", "blue", "--epochs", 15, "--old-data", own_run / "north"]
    cli(*extend(model, new, "two", *flags))
    results, checkpoint = read_json("two/results.json"), read_checkpoint("two/task_2.pth")
    assert checkpoint["classes"] == ["background", "red", "green", "blue"]
    assert len(set(map(tuple, checkpoint["palette"]))) == 4
    assert min(results["matrix"][-1]) > 50
    assert results["new"] == results["per_class"][-1][BLUE]
    cli(*extend("two/task_2.pth", write_folder("west", (1, BLUE), seed=2), "three"))


def test_a_model_without_background_learns_a_class_marked_among_255(cli):
    config = own_config("mine.py", ["soil", "red", "green"])
    cli("train", config, "--data-root", write_folder("north"), "--work-dir", "run")
    flags = ["--new-classes", "blue", "--epochs", 15, "--old-data", "north"]
    for name, value in (("void", 255), ("zero", 0)):
        write_folder(name, (1, 2, BLUE), labels=dict.fromkeys(range(3), value), seed=1)
    cli(*extend("run/task_1.pth", "void", "two", *flags))
    assert min(read_json("two/results.json")["matrix"][-1]) > 50
    all_blue = read_checkpoint("two/task_2.pth")
    all_blue["state_dict"]["decode_head.conv_seg.bias"][BLUE] += 1000
    torch.save(all_blue, "blue.pth")
    scores = json.loads(cli("test", "two/resolved_config.py", "blue.pth", "--json"))
    assert scores["per_task"][1] == pytest.approx(100 / 6)  # The square is a sixth of an image.

    error = cli.error(*extend("run/task_1.pth", "zero", "other", *flags))
    assert "only 0, which here is soil" in error
    cli(*extend("run/task_1.pth", "zero", "other", *flags, "--unlabelled", 0))
    assert min(read_json("other/results.json")["matrix"][-1]) > 50


@pytest.mark.parametrize("method", ["ewc", "plop", "rcil"])
def test_a_benchmarks_checkpoint_is_extended_and_scored_by_its_own_reader(cli, voc, method):
    """The run has learned VOC's classes 7 and 2, in that order, so a new class has the id 8."""
    cli(*train(class_config(method), voc, "run", "--until-task", 1, epochs=6))
    flags = ["--new-classes", "blue", "--old-data", voc, "--epochs", 1, "--cfg-options"]
    still = ["schedule.later.lr=1e-9", "schedule.later.freeze_norm=True"]
    cli(
        *extend(
            "run/task_1.pth", write_folder("new", (BLUE,), labels={BLUE: 8}), "two", *flags, *still
        )
    )
    results = read_json("two/results.json")
    assert results["classes"] == ["background", "car", "bicycle", "blue"]
    assert results["matrix"][1][0] == pytest.approx(results["matrix"][0][0], rel=0.5)


def test_an_extension_resumes_and_runs_on_two_processes(cli, model, own_run):
    new = write_folder("south", (1, BLUE), seed=1)
    flags = ["--new-classes", "blue", "--old-data", own_run / "north", "--resume"]
    alone(extend(model, new, "whole", *flags))
    alone(extend(model, new, "stopped", *flags), Strike(ITERATION, 2, 15), status=143)
    assert "after iteration 2" in alone(extend(model, new, "stopped", *flags)).out
    assert_same_run("whole", "stopped")
    together(extend(model, new, "several", *flags))
    assert None not in read_json("several/results.json")["matrix"][-1]


def test_faults_are_named_and_the_input_is_never_touched(cli, model, own_run, folders):
    new = write_folder("south", (1, BLUE), seed=1)
    assert "holds the label 3, but there are 3 classes" in cli.error(*extend(model, new, "two"))
    two = extend(model, new, "two", "--new-classes")
    assert "two classes named red" in cli.error(*two, "red")
    assert "No training mask holds pink" in cli.error(*two, "blue", "pink")
    assert "one colour for each" in cli.error(*two, "blue", "--new-colours", "1,2,3", "4,5,6")
    assert "no training images" in cli.error(*extend(model, "nowhere", "two"))

    shutil.copytree(own_run / "run", "run")
    assert "must stay as it is" in cli.error(*extend("run/task_1.pth", new, "run", "--overwrite"))
    cli(*classify("finetune", folders, "labels", "--until-task", 1, epochs=1))
    assert "holds a classifier" in cli.error(*extend("labels/task_1.pth", new, "two"))


@pytest.mark.parametrize(
    "command",
    [["extend", "--data-root", "new"], ["predict", "new", "--out=o"], ["export", "--out=o"]],
)
def test_a_checkpoints_config_runs_no_code(cli, model, command, monkeypatch):
    write_folder("new")
    Path("marker.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    for part in (
        dict(type="os.mkdir", path="ran"),
        dict(type="marker"),
        dict(type="FPN", _scope_="marker"),
        dict(type="RandomResize", resize_type="marker.go", scale=(8, 8)),
        dict(type="CrossEntropyLoss", class_weight="weights.pkl"),
    ):
        stored = read_checkpoint(model)
        stored["config"]["custom_imports"] = dict(imports=["marker"])
        stored["config"]["model"]["neck"] = part
        torch.save(stored, "foreign.pth")
        assert "from a checkpoint" in cli.error(command[0], "foreign.pth", *command[1:])
        assert not Path("ran").exists()


def test_openmmlabs_hooks_are_not_taken_from_a_checkpoint(cli, model):
    stored = read_checkpoint(model)
    hooks = stored["config"]["custom_hooks"]
    stored["config"]["custom_hooks"] = [*hooks, dict(type="ProfilerHook", json_trace_path="ran")]
    torch.save(stored, model)
    cli(*extend(model, write_folder("new"), "two"))
    assert read_checkpoint("two/task_2.pth")["config"]["custom_hooks"] == hooks


def test_a_new_site_with_the_old_file_names_is_not_taken_for_the_old_one(cli):
    north, south = (write_folder(name, domain="summer", seed=len(name)) for name in ("n", "so"))
    cli("train", own_config("mine.py"), "--data-root", north, "--work-dir", "run", "--epochs", 1)
    cli(*extend("run/task_1.pth", south, "two"))
    old, new = read_json("two/results.json")["matrix"][-1]
    assert old is None
    assert new is not None


def test_a_method_that_needs_a_background_refuses_before_it_overwrites(cli):
    config = own_config("mine.py", method="mib")
    cli("train", config, "--data-root", write_folder("north"), "--work-dir", "run", "--epochs", 1)
    two = extend(
        "run/task_1.pth", write_folder("new", (BLUE,), seed=1), "two", "--new-classes", "blue"
    )
    cli(*two)
    assert "out of a background class" in cli.error(*two, "--overwrite", "--unlabelled", 255)
    assert Path("two/task_2.pth").exists()


def test_the_functions_chain_like_the_commands(cli, cities):
    options = {"train_dataloader.batch_size": 4, "train_dataloader.dataset.pipeline.2.size": 32}
    first = vdfd_seg.train(VDFD, data_root=cities, until_task=1, epochs=1, options=options)
    second = vdfd_seg.extend(first.checkpoint, write_folder("village"), old_data=cities)
    assert second.checkpoint == Path("work_dirs/extended/village/task_2.pth")
    scores, _ = vdfd_seg.score(second.checkpoint.parent / "resolved_config.py", second.checkpoint)
    assert scores.overall == second.results.final
    masks = vdfd_seg.predict(second.checkpoint, "village/img_dir/val", "out")
    assert [mask.is_file() for mask in masks.values()] == [True] * 4
    assert [file.name for file in vdfd_seg.export(second.checkpoint, "plain")] == [
        "config.py",
        "model.pth",
    ]
    with pytest.raises(vdfd_seg.UserError, match="holds an earlier run"):
        vdfd_seg.extend(first.checkpoint, "village")
