"""Each shortcut gives what the plain way gives. Their speed is for benchmarks/."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    FINETUNE,
    VDFD,
    assert_same_run,
    class_config,
    read_checkpoint,
    same_weights,
    train,
    write_cities,
)
from PIL import Image
from processes import GRADIENT_PASS, ITERATION, Strike, alone, watch

from vdfd_seg.datasets import CentreView
from vdfd_seg.models.pixel_classes import best_classes

pytestmark = pytest.mark.usefixtures("cli")


def note_call(*_, **__):
    with Path("calls").open("a") as file:
        file.write(".")


def calls():
    count = len(Path("calls").read_text())
    Path("calls").unlink()
    return count


def test_the_cache_decodes_each_image_once_and_changes_nothing(cities):
    decodes = {}
    for name, gigabytes, workers in (("off", 0, 0), ("on", 2, 2), ("half", 4e-5, 0)):
        options = [
            f"train_dataloader.{k}"
            for k in (f"cache_gigabytes={gigabytes}", f"num_workers={workers}")
        ]
        counting = partial(watch, "vdfd_seg.datasets.cache.DecodedCache.put", note_call)
        alone(
            train(FINETUNE, cities, name, "--until-task", 1, options=options, epochs=10), counting
        )
        decodes[name] = calls()
        assert same_weights("off/task_1.pth", f"{name}/task_1.pth")
    # Of 80 views of 8 images. Two workers may each decode one before the other has kept it.
    assert 72 >= decodes["off"] - decodes["on"] >= 64
    assert decodes["off"] - decodes["half"] == 4 * 9


def in_parts():
    sys.modules["vdfd_seg.models.interface"].MOST_LOGITS = 3 * 4 * 32 * 32
    watch("torch.autograd.grad", note_call)


@pytest.mark.parametrize("method", ["finetune", "lwf", "mib", "plop"])
def test_pixel_losses_taken_in_parts_give_the_same_step(voc, method):
    options = ["amp=False", "schedule.later.lr=0.001"]
    run = partial(train, class_config(method), voc, options=options, epochs=1)
    alone(run("whole", "--until-task", 2))
    alone(run("parts", "--until-task", 2, "--first-task", "whole/task_1.pth"), in_parts)
    start, whole, parts = (
        read_checkpoint(path)["state_dict"]["backbone.conv1.weight"]
        for path in ("whole/task_1.pth", "whole/task_2.pth", "parts/task_2.pth")
    )
    assert calls() >= 4  # two iterations, of two parts each
    assert (whole - parts).norm() < 1e-3 * (whole - start).norm()


def test_the_plain_cross_entropy_is_mmsegmentations(cli, cities, monkeypatch):
    cli(*train(FINETUNE, cities, "ours", "--until-task", 1, "--no-amp", epochs=1))
    monkeypatch.setattr("vdfd_seg.models.segmentor._has_plain_loss", lambda _: False)
    cli(*train(FINETUNE, cities, "theirs", "--until-task", 1, "--no-amp", epochs=1))
    ours, theirs = (
        read_checkpoint(f"{name}/task_1.pth")["state_dict"] for name in ("ours", "theirs")
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_the_gradient_pass_does_not_grow_with_the_task(tmp_path):
    for count in (25, 50):
        cities = write_cities(tmp_path / f"of{count}", ["town"], count=count)
        options = ["scenario.order=[town]", "custom_hooks.0.samples=4"]
        run = train(VDFD, cities, f"run{count}", options=options, epochs=1)
        alone(run, partial(watch, GRADIENT_PASS, note_call))
        assert calls() == 19


def test_an_envelope_that_is_refreshed_at_intervals_stays_close_and_resumes_exactly(cities):
    def run(name, interval):
        options = [f"continual_losses.vdfd.envelope_interval={interval}", "save_minutes=0"]
        return train(
            VDFD, cities, name, "--until-task", 2, "--no-amp", "--resume", options=options, epochs=4
        )

    alone(run("fresh", 1))
    alone(run("stale", 3))
    alone(run("killed", 3), Strike(ITERATION, 13), status=-9)
    alone(run("killed", 3))
    assert_same_run("stale", "killed")
    start, fresh, stale = (
        read_checkpoint(path)["state_dict"]["decode_head.conv_seg.weight"]
        for path in ("fresh/task_1.pth", "fresh/task_2.pth", "stale/task_2.pth")
    )
    assert 0 < (fresh - stale).norm() < 0.1 * (fresh - start).norm()


@pytest.mark.parametrize("most", [1, 2**26])
def test_the_best_classes_are_the_upsampled_logits_argmax(monkeypatch, most):
    monkeypatch.setattr("vdfd_seg.models.pixel_classes.MOST_LOGITS", most)
    logits = torch.randn(7, 5, 9, generator=torch.Generator().manual_seed(0)).double()
    expected = F.interpolate(logits[None], (31, 40), mode="bilinear")[0].argmax(dim=0)
    assert best_classes(logits, (31, 40), align_corners=False).long().equal(expected)


@pytest.mark.parametrize("size", [24, 200])
def test_a_view_is_resized_as_pillow_would(size):
    pixels = np.random.default_rng(0).integers(256, size=(90, 90, 3), dtype=np.uint8)[:, ::-1]
    ours = CentreView(size)(dict(img=pixels, seg_fields=[]))["img"]
    theirs = Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR)
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def lose_the_compiler():
    torch._inductor.config.cpp.cxx = ("/no/compiler",)
    torch.compiler.config.force_disable_caches = True


def build_one_stage_arguments(cities, work_directory, *, is_compiled):
    options = ["amp=False", "model.backbone.num_stages=1", "model.backbone.out_indices=(0,)"]
    options += [f"model.backbone.{key}=(1,)" for key in ("strides", "dilations")]
    options += ["model.decode_head.in_index=0", "model.decode_head.in_channels=16"]
    options += [f"compile={is_compiled}"]
    return train(VDFD, cities, work_directory, options=options, epochs=1)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs g++")
def test_compiling_happens_once_for_all_tasks(cities):
    alone(build_one_stage_arguments(cities, "plain", is_compiled=False))
    count_compilations = partial(watch, "torch._inductor.compile_fx.compile_fx", note_call)
    alone(build_one_stage_arguments(cities, "compiled", is_compiled=True), count_compilations)
    assert 1 <= calls() <= 2  # It may call itself.
    plain, compiled = (
        read_checkpoint(f"{r}/task_3.pth")["state_dict"] for r in ("plain", "compiled")
    )
    torch.testing.assert_close(plain, compiled, rtol=0.01, atol=0.01)


def test_compiling_is_skipped_without_a_compiler(cities):
    alone(build_one_stage_arguments(cities, "plain", is_compiled=False))
    alone(build_one_stage_arguments(cities, "fallback", is_compiled=True), lose_the_compiler)
    assert same_weights("plain/task_3.pth", "fallback/task_3.pth")


def disable_onednn():
    torch.backends.mkldnn.enabled = False


def test_a_narrow_network_gets_the_gradients_of_the_reference_convolution(cities):
    """In channels-last, oneDNN would crash or miscompute its strided 1×1 convolution."""
    options = ["amp=False", "model.decode_head.in_channels=32"]
    options += [f"model.backbone.{key}=4" for key in ("stem_channels", "base_channels")]
    for name, prepare in (("default", None), ("reference", disable_onednn)):
        alone(train(FINETUNE, cities, name, "--until-task", 1, options=options, epochs=1), prepare)
    actual, expected = (
        read_checkpoint(f"{name}/task_1.pth")["state_dict"] for name in ("default", "reference")
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
