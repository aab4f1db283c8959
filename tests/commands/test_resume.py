import gc
import re
import resource
import shutil
import signal
from functools import partial
from itertools import count
from multiprocessing import active_children
from pathlib import Path

import pytest
import torch
from helpers import (
    FINETUNE,
    VDFD,
    assert_same_run,
    class_config,
    classify,
    read_json,
    train,
    write_cities,
)
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.utils import ManagerMixin
from mmseg.registry import HOOKS
from processes import GRADIENT_PASS, ITERATION, SAVE, SCORING, Strike, alone, watch
from torch.utils.data import DataLoader

KILLED = -signal.SIGKILL
ALWAYS = ["save_minutes=0"]
DROPOUT = ["model.decode_head.dropout_ratio=0.1"]

pytestmark = pytest.mark.usefixtures("cli")


def survive(arguments, *strikes):
    """Resume after each kill, and return what the last run printed."""
    for strike in strikes:
        alone([*arguments, "--resume"], strike, status=KILLED)
    return alone([*arguments, "--resume"]).out


@pytest.mark.parametrize(
    "method", ["finetune", "vdfd", "ewc", "lwf", "ilt", "mib", "plop", "rcil", "vdfd_plus"]
)
def test_a_segmentation_method_survives_kills_within_its_tasks(voc, method):
    run = partial(train, class_config(method), voc, options=DROPOUT + ALWAYS)
    alone(run("whole"))
    out = survive(run("killed"), *[Strike(ITERATION, call) for call in (4, 8, 4)])
    assert re.search(r"Task 3 goes on after iteration [1-9]", out)
    assert_same_run("whole", "killed")


@pytest.mark.parametrize("method", ["finetune", "vdfd", "vdfd_plus", "ewc", "lwf", "icarl", "gd"])
def test_a_classification_method_survives_kills_within_its_tasks(folders, method):
    run = partial(classify, method, folders, options=ALWAYS)
    alone(run("whole"))
    # GD's second task has 9, 18 and 6 iterations in its three stages.
    calls = (12, 8, 11, 11) if method == "gd" else (5, 9, 9)
    out = survive(run("killed"), *[Strike(ITERATION, call) for call in calls])
    assert "goes on after iteration" in out
    assert_same_run("whole", "killed")


def test_a_kill_in_the_gradient_pass_or_the_scoring_loses_no_training(cities):
    alone(train(VDFD, cities, "whole", "--until-task", 2))
    run = train(VDFD, cities, "killed", "--until-task", 2)
    alone([*run, "--until-task", 1])
    out = survive(run, Strike(GRADIENT_PASS, 25), Strike(SCORING, 2))
    assert "Task 2 goes on after iteration 4." in out
    assert not re.search(r"iteration \d+/", out)
    assert_same_run("whole", "killed")


def test_a_kill_in_any_save_leaves_a_run_that_resumes(cities):
    options = ["scenario.order=[sunhaven,snowdale]"]
    run = partial(train, FINETUNE, cities, options=options, epochs=1)
    alone(run("whole"), partial(watch, SAVE, count_in_file))
    saves = len(Path("count").read_text())
    assert saves > 12
    for call in range(2, saves + 1):  # The first is that of the data's index, which is there now.
        alone(run(f"killed{call}"), Strike(SAVE, call - 1), status=KILLED)
        survive(run(f"killed{call}"))
        assert_same_run("whole", f"killed{call}")


def count_in_file(*_, **__):
    with Path("count").open("a") as file:
        file.write(".")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_no_past_batch_is_loaded_again(cities, number):
    run = partial(train, VDFD, cities, options=["train_dataloader.num_workers=2"], epochs=8)
    alone(run("whole"))
    stopped = alone(run("stopped"), Strike(ITERATION, 27, number), status=128 + number)
    assert stopped.err == (
        f"Stopped by {number.name}. Task 2 is saved after iteration 11. Go on with --resume.\n"
    )
    stopped = alone(run("stopped", "--resume"), Strike(GRADIENT_PASS, 3, number), 128 + number)
    assert stopped.err == f"Stopped by {number.name}. Go on with --resume.\n"
    alone(run("stopped", "--resume"))
    assert_same_run("whole", "stopped")

    plain = train(FINETUNE, cities, "plain", "--until-task", 1, epochs=8)
    alone(plain, Strike(ITERATION, 11, number), status=128 + number)
    alone(
        [*plain, "--resume"],
        partial(watch, "vdfd_seg.datasets.RandomView.transform", count_in_file),
    )
    assert len(Path("count").read_text()) == (16 - 11) * 4 + 2  # The trial batch has two.


def test_by_default_a_short_task_is_saved_only_at_its_end(cities):
    run = train(FINETUNE, cities, "run", "--until-task", 1)
    assert "Nothing is saved" in survive(run, Strike(ITERATION, 3))


def test_the_workers_of_a_killed_run_do_not_keep_its_folder(cities):
    options = ["train_dataloader.num_workers=2", *ALWAYS]
    run = train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=6)
    assert "after iteration 2" in survive(run, Strike(ITERATION, 3, spares_workers=True))


@pytest.mark.parametrize(
    "options",
    [
        ["optim_wrapper.accumulative_counts=3"],
        ["param_scheduler={'_delete_':True,'type':'OneCycleLR','eta_max':0.05,'total_steps':8}"],
        ["custom_hooks=[{'type':'EMAHook','momentum':0.5}]"],
    ],
)
def test_mmengines_own_parts_resume_exactly(cities, options):
    run = partial(train, FINETUNE, cities, options=options + ALWAYS, epochs=4)
    alone(run("whole", "--until-task", 1))
    assert "goes on after" in survive(run("killed", "--until-task", 1), Strike(ITERATION, 6))
    assert_same_run("whole", "killed")


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def test_a_full_disk_leaves_the_last_good_state(cities):
    run = partial(train, VDFD, cities, options=ALWAYS)
    alone(run("whole"))
    alone(run("full"), Strike(ITERATION, 7), status=KILLED)
    before = {file: file.read_bytes() for file in Path("full").glob("*.pth")}
    (line,) = alone(run("full", "--resume"), fill_the_disk, status=1).err.splitlines()
    assert line.startswith("error: full/unfinished_task.pth cannot be written")
    assert {file: file.read_bytes() for file in Path("full").glob("*.pth")} == before
    alone(run("full", "--resume"))
    assert_same_run("whole", "full")


def test_a_diverged_step_does_not_replace_the_last_save(cli, cities):
    options = ["schedule.first.lr=1e30", *ALWAYS]
    assert "not finite in task 1" in cli.error(*train(FINETUNE, cities, "run", options=options))
    kept = torch.load("run/unfinished_task.pth", weights_only=True)["state"]["state_dict"]
    assert all(tensor.isfinite().all() for tensor in kept.values())


def test_an_unfinished_task_is_guarded_like_a_finished_one(cli, cities):
    run = partial(train, VDFD, cities, "run", options=ALWAYS)
    alone(run(), Strike(ITERATION, 3), status=KILLED)
    assert "holds an earlier run" in cli.error(*run())
    assert "seed was 0, and is now 1" in cli.error(*run("--resume", "--seed", 1))
    assert "not written by vdfd-seg as this kind" in cli.error(
        "test", VDFD, "run/unfinished_task.pth"
    )

    alone(run("--resume"), Strike(ITERATION, 5), status=KILLED)
    shutil.move("run/task_1.pth", "task_1.pth")
    assert "goes on from task_1.pth, which is missing" in cli.error(*run("--resume"))
    shutil.move("task_1.pth", "run/task_1.pth")

    plan = Path("run/tasks.json").read_text()
    Path("run/tasks.json").write_text(plan.replace(read_json("run/tasks.json")["digest"], "0"))
    assert "is another run's" in cli.error(*run("--resume"))
    Path("run/tasks.json").write_text(plan)

    snapshot = Path("run/unfinished_task.pth")
    snapshot.write_bytes(snapshot.read_bytes()[:9000])
    assert "move it away to begin its task again" in cli.error(*run("--resume"))
    cli(*run("--overwrite", "--until-task", 1))
    assert not snapshot.exists()


def kill_a_worker():
    calls = count()
    watch(ITERATION, lambda *_, **__: next(calls) == 2 and active_children()[0].kill())


def test_a_killed_worker_is_named(cities):
    run = train(FINETUNE, cities, "run", options=["train_dataloader.num_workers=1"], epochs=50)
    (line,) = alone(run, kill_a_worker, status=1).err.splitlines()
    assert "a lower train_dataloader.num_workers" in line


def test_a_task_leaves_no_tensor_runner_or_loader_behind(cli, tmp_path):
    names, alive = [f"city{number}" for number in range(8)], []

    @HOOKS.register_module(force=True)
    class CensusHook(Hook):
        def before_train(self, runner):
            gc.collect()
            kinds = (torch.Tensor, torch.nn.Module, DataLoader, Runner, Hook, ManagerMixin)
            alive.append(sum(issubclass(type(one), kinds) for one in gc.get_objects()))

    options = [f"scenario.order={names}", "custom_hooks=[{'type':'CensusHook'}]"]
    options.append("continual_losses={'lwf':{'type':'LwFLoss'}}")
    cli(
        *train(
            FINETUNE, write_cities(tmp_path / "many", names, 5), "run", options=options, epochs=1
        )
    )
    assert len(set(alive[2:])) == 1
