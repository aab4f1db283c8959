import json
import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import (
    FINETUNE,
    REPOSITORY,
    VDFD,
    assert_same_run,
    class_config,
    classify,
    read_checkpoint,
    read_json,
    train,
    write_cities,
)
from processes import (
    GRADIENT_PASS,
    ITERATION,
    PATIENCE,
    Command,
    Strike,
    alone,
    meeting_place,
    start_ranks,
    together,
    watch,
)

from vdfd_seg.core import TaskMemory

# A ReLU that rounding flips parts two runs quickly at the usual rates.
GENTLE = ["amp=False", "schedule.first.lr=0.002", "schedule.later.lr=0.0005"]

pytestmark = pytest.mark.usefixtures("cli")


def record_state():
    """Each rank writes what it holds as a task ends, and as it is scored."""

    def write(moment, model):
        thresholds = [getattr(loss, "thresholds", None) for loss in model.losses.values()]
        state = dict(model=model.state_dict(), thresholds=thresholds)
        if moment == "scored":
            state["memory"] = [loss.memory() for loss in model.losses.values()]
        torch.save(state, f"{moment}{model.task.number}_rank{os.environ.get('RANK', '')}.pth")

    watch("vdfd_seg.models.ContinualModel.end_task", partial(write, "ended"))
    watch("vdfd_seg.engine.sequence.score", lambda _, model, *__: write("scored", model))


def assert_ranks_agree(processes):
    for main in Path().glob("*_rank0.pth"):
        for rank in range(1, processes):
            ours, theirs = (read_checkpoint(str(main).replace("k0", f"k{r}")) for r in (0, rank))
            assert_equal(ours, theirs)
    assert Path("scored2_rank1.pth").exists()


def assert_equal(ours, theirs):
    (ours, layout), (theirs, their_layout) = map(torch.utils._pytree.tree_flatten, (ours, theirs))
    assert layout == their_layout
    for first, second in zip(ours, theirs, strict=True):
        assert first.equal(second) if isinstance(first, torch.Tensor) else first == second


def assert_learned_alike(task=2, tolerance=0.02):
    """The second task moves the weights, and the statistics, as it does in one process."""
    start, one, several = (
        read_checkpoint(path)["state_dict"]
        for path in ("one/task_1.pth", f"one/task_{task}.pth", f"several/task_{task}.pth")
    )
    for is_statistic in (False, True):
        keys = [k for k in start if ("running" in k) == is_statistic and "batches" not in k]
        keys = [key for key in keys if start[key].shape == one[key].shape]
        moved, gap = (
            torch.cat([(one[key] - other[key]).flatten() for key in keys]).norm()
            for other in (start, several)
        )
        assert gap < tolerance * moved


def assert_same_gaussians():
    one, several = (read_checkpoint(f"{run}/task_2.pth")["memory"] for run in ("one", "several"))
    for name, value in one["gaussians"].items():
        assert (value - several["gaussians"][name]).norm() < 0.01 * value.norm()


@pytest.mark.parametrize("method", ["vdfd", "ewc", "mib", "plop", "rcil", "vdfd_plus"])
def test_two_processes_agree_and_segment_like_one(voc, method):
    run = partial(train, class_config(method), voc, options=GENTLE, epochs=1)
    main, other = together(run("several", "--until-task", 2), prepare=record_state)
    assert_ranks_agree(2)
    assert "(2 processes)" in main.out
    assert not other.out + other.err + main.err, main.err
    if method == "vdfd":
        assert any(".gcn." in key for key in read_checkpoint("ended2_rank1.pth")["model"])
    if method != "rcil":  # Each process draws its own branches.
        alone(run("one", "--until-task", 2), record_state)
        assert_learned_alike()
    if method == "vdfd_plus":
        assert_same_gaussians()
    if method == "plop":
        one, several = (read_checkpoint(f"ended2_rank{r}.pth")["thresholds"] for r in ("", 0))
        torch.testing.assert_close(one, several, atol=1e-3, rtol=0)
    if method == "ewc":
        one, several = (
            torch.cat(
                [v.flatten() for v in read_checkpoint(path)["memory"]["ewc"]["fisher"].values()]
            )
            for path in ("one/task_2.pth", "several/task_2.pth")
        )
        assert (one - several).norm() < 0.02 * one.norm()


@pytest.mark.parametrize("method", ["vdfd", "vdfd_plus", "lwf", "icarl", "gd"])
def test_three_processes_with_uneven_shares_classify_like_one(folders, method):
    sgd = ["optim_wrapper.optimizer={'_delete_':True,'type':'SGD','weight_decay':0}"]
    run = partial(classify, method, folders, options=GENTLE + sgd, epochs=2)
    together(run("several", "--until-task", 2), 3, record_state)
    assert_ranks_agree(3)
    alone(run("one", "--until-task", 2))
    assert_learned_alike()
    if method == "vdfd_plus":
        assert_same_gaussians()


def test_a_process_without_a_batch_in_the_passes_leaves_the_gaussians_as_they_are(folders):
    sgd = ["optim_wrapper.optimizer={'_delete_':True,'type':'SGD','weight_decay':0}"]
    options = [*GENTLE, *sgd, "train_dataloader.batch_size=64"]
    run = partial(classify, "vdfd_plus", folders, options=options, epochs=2)
    together(run("several", "--until-task", 2), 2, record_state)
    alone(run("one", "--until-task", 2))
    assert_same_gaussians()


def test_the_privacy_noise_is_scaled_as_in_one_process_and_is_the_same_on_all(folders, voc):
    for name, run in (
        ("labels", partial(classify, "vdfd", folders)),
        ("masks", partial(train, class_config("vdfd"), voc)),
    ):
        run = partial(run, options=["custom_hooks.0.noise=0.1", "amp=False"], epochs=1)
        alone(run(name, "--until-task", 1), record_variance)
        shared = ["--until-task", 2, "--first-task", f"{name}/task_1.pth"]
        together(run(f"{name}-together", *shared), prepare=record_variance)
        assert_ranks_agree(2)
        one, two = (read_checkpoint(f"variance{rank}.pth") for rank in ("", 0))
        assert (one - two).norm() < 1e-4 * one.norm()


def record_variance():
    """That of the first task."""
    file = Path(f"variance{os.environ.get('RANK', '')}.pth")
    file.unlink(missing_ok=True)

    def write(variance, *_):
        if not file.exists():
            torch.save(torch.cat([one.flatten() for one in variance._totals.values()]), file)

    sys.modules["vdfd_seg.methods.gradient_pass"].NOISE_PAIRS = 3
    watch("vdfd_seg.core.GradientVariance.add_noise", write)
    record_state()


@pytest.mark.parametrize(("images", "processes"), [(12, 2), (2, 3)])
def test_the_gradient_pass_and_the_scores_match_one_process(tmp_path, images, processes):
    """With two images, one is trained on and one is scored: fewer than there are processes."""
    cities = write_cities(tmp_path / "few", count=images)
    options = ["amp=False", "val_dataloader.batch_size=1", "custom_hooks.0.rank=19"]
    options += [
        "scenario.order=[sunhaven,snowdale]",
        "train_dataloader.dataset.pipeline.2.area=(0.01,0.03)",
    ]
    run = partial(train, VDFD, cities, options=options, epochs=1)
    alone(run("one", "--until-task", 1))
    together(run("several", "--until-task", 1, "--first-task", "one/task_1.pth"), processes)

    one, several = (read_json(f"{name}/results.json") for name in ("one", "several"))
    assert one["per_class"] == several["per_class"]
    one, several = (
        TaskMemory(**read_checkpoint(f"{name}/task_1.pth")["memory"]["vdfd"][0])
        for name in ("one", "several")
    )
    torch.testing.assert_close(one.nodes, several.nodes)
    for (_, *ours), (_, *theirs) in zip(one.factors(), several.factors(), strict=True):
        ours, theirs = torch.matmul(*ours), torch.matmul(*theirs)
        assert (ours - theirs).norm() <= 1e-5 * ours.norm()


def test_several_processes_score_a_checkpoint_like_one(cities):
    alone(train(FINETUNE, cities, "run", options=["val_dataloader.batch_size=2"]))
    main, other = together(["test", "run/resolved_config.py", "run/task_3.pth", "--json"])
    assert json.loads(main.out)["per_task"] == read_json("run/results.json")["matrix"][-1]
    assert other.out == ""


@pytest.mark.parametrize(
    ("victim", "strike"), [(1, Strike(ITERATION, 7)), (0, Strike(GRADIENT_PASS, 25))]
)
def test_a_dead_rank_ends_the_run_which_resumes_exactly(cities, victim, strike):
    options = ["save_minutes=0", "model.decode_head.dropout_ratio=0.1"]
    run = partial(train, VDFD, cities, options=options)
    together(run("whole", "--until-task", 2), 3)
    strikes = [strike if rank == victim else None for rank in range(3)]
    outcomes = [rank.wait() for rank in start_ranks(run("killed"), *strikes)]
    assert sorted(one.status for one in outcomes) == [-signal.SIGKILL, 1, 1]
    errors = "".join(one.err for one in outcomes)
    assert "error: Another process of this run has ended" in errors
    assert "Traceback" not in errors
    together(run("killed", "--resume", "--until-task", 2), 3)
    assert_same_run("whole", "killed")


def test_a_frozen_rank_ends_the_run(cities):
    run = train(FINETUNE, cities, "run", "--timeout", 8)
    main, frozen = start_ranks(run, None, Strike(ITERATION, 2, signal.SIGSTOP))
    outcome = main.wait()
    frozen.process.kill()
    assert frozen.wait().status == -signal.SIGKILL
    assert outcome.status == 1
    assert "has not answered for 8 seconds" in outcome.err


def test_a_signal_to_one_rank_saves_and_another_number_goes_on(cities):
    run = partial(train, VDFD, cities, options=GENTLE, epochs=2)
    alone(run("one", "--until-task", 2))
    ranks = start_ranks(run("several"), None, Strike(ITERATION, 5, signal.SIGTERM))
    errors = "".join(rank.wait().err for rank in ranks)
    assert errors == "Stopped by SIGTERM. Task 2 is saved after iteration 1. Go on with --resume.\n"
    alone(run("several", "--resume"), Strike(ITERATION, 1, signal.SIGTERM), status=143)
    main, *_ = together(run("several", "--resume", "--until-task", 2), 3)
    assert "Task 2 goes on after iteration 2" in main.out
    assert_learned_alike()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("schedule.later.lr=1e30", r"not finite in task 2, iteration \d+: decode.loss_ce"),
        ("train_dataloader.batch_size=1", "cannot be shared by 2 processes"),
        ("scenario.split=2-2", "does not fit 3 domains"),
        ("shedule.first.lr=1", "Did you mean schedule"),
    ],
)
def test_a_fault_is_named_once(cities, option, message):
    ranks = start_ranks(train(VDFD, cities, "run", options=[option]), None, None)
    outcomes = [rank.wait() for rank in ranks]
    assert [one.status for one in outcomes] == [1, 1]
    errors = "".join(one.err for one in outcomes)
    assert errors.count("error: ") == 1
    assert "Traceback" not in errors
    assert re.search(message, errors)


def compute_in_float16():
    sys.modules["vdfd_seg.engine.experiment"].choose_dtype = lambda *_: torch.float16


def test_processes_that_differ_are_refused(cities):
    ranks = start_ranks(train(FINETUNE, cities, "run", "--no-amp"), None, compute_in_float16)
    main, other = (rank.wait() for rank in ranks)
    assert (main.status, other.status, main.err) == (1, 1, "")
    assert "the precision is float16, and not float32" in other.err


def test_slurms_variables_start_a_run_on_two_nodes(cli, cities):
    run = train(FINETUNE, cities, "run", "--until-task", 1, "--launcher", "slurm")
    assert "Start the run with srun" in cli.error(*run)
    job = dict(meeting_place(), SLURM_NTASKS="2", SLURM_NODELIST="localhost", SLURM_LOCALID="0")
    ranks = [Command(run, variables=dict(job, SLURM_PROCID=str(rank))) for rank in range(2)]
    main, other = (rank.wait() for rank in ranks)
    assert (main.status, other.status) == (0, 0)
    assert "(2 processes)" in main.out


def dist_train(arguments, processes, **variables):
    _, config, *flags = map(str, arguments)
    environment = {**os.environ, **meeting_place(), "PYTHON": sys.executable, **variables}
    del environment["TORCH_CPP_LOG_LEVEL"]
    return subprocess.Popen(
        ["bash", REPOSITORY / "tools/dist_train.sh", config, str(processes), *flags],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_script_saves_on_sigterm_and_resumes_on_two_nodes(cities):
    run = train(VDFD, cities, "run", "--until-task", 1, epochs=30)
    with dist_train(run, 2) as script:
        assert any("iteration 1/" in line for line in script.stdout)
        script.terminate()
        _, errors = script.communicate(timeout=PATIENCE)
    assert script.returncode == 143
    assert re.fullmatch(r"Stopped by SIGTERM. Task 1 is saved after iteration \d+.*\n", errors)

    job = dict(NNODES="2", PORT=meeting_place()["MASTER_PORT"])
    nodes = [dist_train([*run, "--resume"], 1, NODE_RANK=str(rank), **job) for rank in range(2)]
    (out, errors), _ = (node.communicate(timeout=PATIENCE) for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], errors
    assert "(2 processes)" in out
    assert "Task 1 goes on after iteration" in out
    assert len(read_json("run/results.json")["tasks"]) == 1


def test_the_script_names_a_fault_once_and_its_processes_do_not_outlive_it(cities):
    with dist_train(train(VDFD, cities, "run", options=["scenario.split=2-2"]), 2) as script:
        _, errors = script.communicate(timeout=PATIENCE)
    assert script.returncode == 1
    assert re.fullmatch(r"error: The data has 1 fault.\n.*\n.* does not fit 3 domains.*\n", errors)

    with dist_train(train(VDFD, cities, "run", epochs=10_000), 2) as script:
        assert any("iteration 1/" in line for line in script.stdout)
        script.kill()
        script.communicate(timeout=PATIENCE)  # The processes hold its pipes until they end.
    assert Path("run/unfinished_task.pth").exists()
