import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
from filelock import FileLock
from helpers import FINETUNE, VDFD, read_checkpoint, read_json, same_weights, train, write_cities
from mmengine.hooks import Hook
from mmseg.registry import HOOKS


def test_a_run_writes_checkpoints_and_consistent_results(cli, cities):
    out = cli(*train(VDFD, cities, "run", epochs=8))

    results = read_json("run/results.json")
    matrix, curve = results["matrix"], results["curve"]
    assert (results["format"], results["metric"]) == (1, "mIoU")
    assert results["tasks"] == ["sunhaven", "snowdale", "duskford"]
    assert [len(row) for row in matrix] == [1, 2, 3]
    assert len(curve) == len(results["seconds"]) == 3
    assert curve[0] == matrix[0][0]
    assert results["final"] == curve[-1]
    assert results["average"] == pytest.approx(fmean(curve))
    assert results["bwt"] == pytest.approx(fmean(matrix[2][i] - matrix[i][i] for i in (0, 1)))
    present = [iou for iou in results["per_class"][-1] if iou is not None]
    assert len(present) == 7
    assert results["final"] == pytest.approx(fmean(present))
    assert list(results["per_domain"].values()) == matrix[-1]

    assert re.search(r"\[2/3 snowdale]  iteration 1/16  \d+:\d\d:\d\d left", out)
    assert "VDFD memory: 25 kB for this task, 75 kB in all" in out
    assert out.splitlines()[-1].startswith(f"Final mIoU {results['final']:.2f}")

    for task in (1, 2, 3):
        checkpoint = read_checkpoint(f"run/task_{task}.pth")
        assert len(checkpoint["memory"]["vdfd"]) == task
        assert {key.split(".")[0] for key in checkpoint["state_dict"]} == {
            "backbone",
            "decode_head",
        }
        assert len(checkpoint["classes"]) == len(checkpoint["palette"]) == 19
        scores = json.loads(cli("test", "run/resolved_config.py", f"run/task_{task}.pth", "--json"))
        assert (scores["overall"], scores["per_task"]) == (curve[task - 1], matrix[task - 1])
    table = cli("test", VDFD, "run/task_3.pth", "--data-root", cities)
    assert f"mIoU {results['final']:.2f} on held-out images" in table


def test_resuming_without_the_old_images_gives_the_same_weights(cli, cities, tmp_path):
    options = ["model.decode_head.dropout_ratio=0.1"]
    cli(*train(VDFD, cities, "whole", options=options))

    moved = shutil.move(cities, tmp_path / "moved")
    for task in (1, 2, 3):
        workers = f"train_dataloader.num_workers={task - 1}"
        flags = ["--resume", "--until-task", task]
        cli(*train(VDFD, moved, "steps", *flags, options=[*options, workers]))
        assert same_weights(f"whole/task_{task}.pth", f"steps/task_{task}.pth")
        (tmp_path / f"steps/task_{task - 1}.pth").unlink(missing_ok=True)
        for image in read_json("steps/tasks.json")["tasks"][task - 1]["train"]:
            (moved / image).unlink()
            mask = image.replace("leftImg8bit/", "gtFine/").replace(
                "leftImg8bit", "gtFine_labelIds"
            )
            (moved / mask).unlink()

    whole, steps = read_json("whole/results.json"), read_json("steps/results.json")
    assert {**whole, "seconds": None} == {**steps, "seconds": None}
    scores = cli("test", VDFD, "steps/task_3.pth", "--data-root", moved, "--json")
    assert json.loads(scores)["overall"] == whole["final"]


def test_methods_and_seeds_differ_only_where_they_should(cli, cities):
    cli(*train(VDFD, cities, "vdfd", "--until-task", 2))
    cli(*train(FINETUNE, cities, "finetune", "--until-task", 2))
    cli(*train(FINETUNE, cities, "seed", "--until-task", 1, "--seed", 1))
    off = ["continual_losses.vdfd.weight=0"]
    cli(*train(VDFD, cities, "off", "--until-task", 2, options=off))

    assert same_weights("vdfd/task_1.pth", "finetune/task_1.pth")
    assert not same_weights("vdfd/task_2.pth", "finetune/task_2.pth")
    assert same_weights("off/task_2.pth", "finetune/task_2.pth")
    assert not same_weights("seed/task_1.pth", "finetune/task_1.pth")


def test_joint_is_one_task_without_bwt(cli, cities):
    cli(*train("joint/demo", cities, "run"))
    results = read_json("run/results.json")
    assert (results["tasks"], results["bwt"]) == (["joint"], None)
    assert list(results["per_domain"]) == ["sunhaven", "snowdale", "duskford"]


@pytest.mark.parametrize(("flag", "precision"), [("--amp", "bfloat16"), ("--no-amp", "float32")])
def test_precision_can_be_forced(cli, cities, flag, precision):
    cli(*train(VDFD, cities, "run", flag, "--until-task", 1, epochs=8))
    results = read_json("run/results.json")
    assert results["precision"] == [precision]
    assert read_checkpoint("run/task_1.pth")["state_dict"]["backbone.conv1.weight"].dtype == (
        torch.float32
    )
    scores = cli("test", VDFD, "run/task_1.pth", "--data-root", cities, "--json")
    assert json.loads(scores)["overall"] == results["final"]


def test_float16_of_older_gpus_learns_like_float32(cli, cities, monkeypatch):
    cli(*train(VDFD, cities, "full", "--no-amp", "--until-task", 2, epochs=1))
    monkeypatch.setattr("vdfd_seg.engine.experiment.choose_dtype", lambda *_: torch.float16)
    cli(*train(VDFD, cities, "half", "--until-task", 2, epochs=1))

    assert read_json("half/results.json")["precision"] == ["float16"] * 2
    half, full = (
        read_checkpoint(f"{run}/task_2.pth")["state_dict"]["decode_head.conv_seg.bias"]
        for run in ("half", "full")
    )
    assert (half - full).norm() < 0.05 * full.norm()


def test_a_task_smaller_than_a_batch_is_learned(cli, cities):
    out = cli(*train(VDFD, cities, "run", options=["train_dataloader.batch_size=24"]))
    assert "[3/3 duskford]  iteration 2/2" in out


def test_an_earlier_run_is_replaced_only_when_asked(cli, cities, tmp_path):
    cli(*train(FINETUNE, cities, "run"))
    (tmp_path / "run/notes.txt").write_text("mine")
    before = (tmp_path / "run/task_3.pth").read_bytes()

    assert "holds an earlier run" in cli.error(*train(FINETUNE, cities, "run"))
    assert "done already" in cli(*train(FINETUNE, cities, "run", "--resume"))
    error = cli.error(*train(FINETUNE, cities, "run", "--resume", epochs=3))
    assert "schedule.later.epochs was 2, and is now 3" in error
    assert "continual_losses.vdfd" in cli.error(*train(VDFD, cities, "run", "--resume"))
    bad = ["optim_wrapper.optimizer.momentun=0.9"]
    assert "momentun" in cli.error(*train(FINETUNE, cities, "run", "--overwrite", options=bad))
    with FileLock(tmp_path / "run/.lock"):
        assert "Another run" in cli.error(*train(FINETUNE, cities, "run", "--overwrite"))
    assert (tmp_path / "run/task_3.pth").read_bytes() == before

    cli(*train(FINETUNE, cities, "run", "--overwrite", "--until-task", 1))
    assert [path.name for path in tmp_path.glob("run/*.pth")] == ["task_1.pth"]
    assert {path.name[:6] for path in tmp_path.glob("run/predictions/*")} == {"task_1"}
    assert "[3/3" not in (tmp_path / "run/train.log").read_text()
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_resuming_names_a_held_out_image_that_is_gone(cli, cities):
    cli(*train(FINETUNE, cities, "run", "--until-task", 1))
    gone = cities / read_json("run/tasks.json")["tasks"][0]["held_out"][0]
    gone.unlink()
    assert f"{gone} is missing" in cli.error(*train(FINETUNE, cities, "run", "--resume"))


def test_divergence_stops_the_run_and_names_the_place(cli, cities, tmp_path):
    error = cli.error(*train(VDFD, cities, "run", options=["schedule.later.lr=1e30"]))
    assert re.search(r"not finite in task 2, iteration \d+: decode.loss_ce = ", error)
    assert [path.name for path in tmp_path.glob("run/*.pth")] == ["task_1.pth"]


def test_divergence_that_only_the_gradient_pass_sees_is_named(cli, cities):
    @HOOKS.register_module(force=True)
    class HugeWeightsHook(Hook):
        def after_train_epoch(self, runner):
            for layer in (runner.model.backbone.conv1, runner.model.classifier):
                layer.weight.data.fill_(1e30)

    options = ["custom_hooks=[{'type':'GradientCompressionHook'},{'type':'HugeWeightsHook'}]"]
    error = cli.error(*train(VDFD, cities, "run", options=options, epochs=1))
    assert "After task 1, the mean gradient" in error


def test_a_copied_runs_config_means_the_copy(cli, cities, tmp_path):
    cli(*train(FINETUNE, cities, "run", "--until-task", 1))
    shutil.copytree("run", "copy")
    cli("train", "copy/resolved_config.py", "--resume", "--until-task", 2)
    assert [path.parent.name for path in tmp_path.glob("*/task_2.pth")] == ["copy"]

    (tmp_path / "run/task_1.pth").unlink()
    assert "none of its checkpoints" in cli.error("train", "run/resolved_config.py", "--resume")


def test_held_out_images_of_mixed_sizes_score_as_one_at_a_time(cli, cities):
    write_cities(cities, ["tall"], size=(32, 48))
    options = ["scenario.order=[sunhaven,tall]", "scenario.split=2-1"]
    cli(*train(FINETUNE, cities, "run", "--no-amp", options=options, epochs=4))
    held_out = read_json("run/tasks.json")["tasks"][0]["held_out"]
    assert {image.split("/")[2] for image in held_out} == {"sunhaven", "tall"}
    singly = ["--json", "--cfg-options", "val_dataloader.batch_size=1"]
    scores = json.loads(cli("test", "run/resolved_config.py", "run/task_1.pth", *singly))
    assert scores["overall"] == read_json("run/results.json")["final"]


def test_an_image_deleted_during_a_run_is_named(cli, cities):
    doomed = cities / "leftImg8bit/train/snowdale"

    @HOOKS.register_module(force=True)
    class DeleteHook(Hook):
        def after_train(self, runner):
            shutil.rmtree(doomed)

    options = ["custom_hooks=[{'type':'DeleteHook'}]", "train_dataloader.num_workers=1"]
    (line,) = cli.error(*train(FINETUNE, cities, "run", options=options)).splitlines()
    assert line.startswith(f"error: {doomed}")
    assert "--resume" in line


def test_a_first_step_that_overflows_in_float16_leaves_no_momentum(cli, cities, monkeypatch):
    states = []

    @HOOKS.register_module(force=True)
    class OverflowHook(Hook):
        def before_train(self, runner):
            runner.model.classifier.bias.register_hook(lambda gradient: gradient * torch.inf)

        def after_train_iter(self, runner, **_):
            states.extend(runner.optim_wrapper.optimizer.state.values())

    monkeypatch.setattr("vdfd_seg.engine.experiment.choose_dtype", lambda *_: torch.float16)
    options = ["custom_hooks=[{'type':'OverflowHook'}]"]
    cli(*train(FINETUNE, cities, "run", "--until-task", 1, options=options, epochs=1))
    assert not states
    assert not read_checkpoint("run/task_1.pth")["state_dict"]["decode_head.conv_seg.bias"].any()


def test_the_network_and_the_gcn_follow_the_published_decay(cli, cities, tmp_path):
    @HOOKS.register_module(force=True)
    class RatesHook(Hook):
        def before_train_iter(self, runner, **_):
            with Path(runner.work_dir, "rates.txt").open("a") as file:
                print(*runner.optim_wrapper.get_lr()["lr"], file=file)

    options = ["custom_hooks=[{'type':'GradientCompressionHook'},{'type':'RatesHook'}]"]
    cli(*train(VDFD, cities, "run", "--until-task", 2, options=options))

    decay = [(1 - iteration / 4) ** 0.9 for iteration in range(4)]
    first = [0.05 * factor for factor in decay]
    later = [rate * factor for factor in decay for rate in (0.01, 0.001)]
    rates = list(map(float, Path("run/rates.txt").read_text().split()))
    assert rates == pytest.approx(first + later)
    assert [path.name for path in (tmp_path / "run").iterdir() if path.is_dir()] == ["predictions"]


def test_the_fused_optimizer_steps_like_the_plain_one(cli, cities):
    for fused in (True, False):
        options = [f"optim_wrapper.optimizer.fused={fused}"]
        cli(*train(VDFD, cities, fused, "--no-amp", "--until-task", 2, options=options, epochs=1))
    fused, plain = (read_checkpoint(f"{run}/task_2.pth")["state_dict"] for run in (True, False))
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=1e-4)
