"""The baselines: MMSegmentation as it comes, on the same network and at the same precision."""

import copy
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import vdfd_seg.compat  # noqa: F401  Only so that MMSegmentation imports without compiled operators.

# isort: split
import cv2
from inputs import random_batch
from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmseg.registry import DATASETS, MODELS

Job = Callable[[], object]
OPTIMIZER = dict(type="SGD", lr=1e-3, momentum=0.9, nesterov=True, weight_decay=1e-4)


def iteration(*, model: dict, dtype: torch.dtype, batch_size: int, size: int) -> Job:
    network = _network(model, dtype).train()
    wrapper = build_optim_wrapper(network, _wrapper(dtype))
    classes = model["decode_head"]["num_classes"]
    batch = random_batch(batch_size, size, classes)
    return lambda: network.train_step(copy.deepcopy(batch), wrapper) and None


def backward_per_class(*, model: dict, dtype: torch.dtype, batch_size: int, size: int) -> Job:
    network = _network(model, dtype).eval()
    batch = random_batch(batch_size, size, model["decode_head"]["num_classes"])
    inputs = network.data_preprocessor(batch, training=True)["inputs"]

    def job() -> None:
        for logits in network(inputs).unbind(dim=1):
            torch.autograd.grad(logits.sum(), list(network.parameters()), retain_graph=True)

    return job


def loading(*, root: str, size: int) -> Job:
    init_default_scope("mmseg")
    cv2.setNumThreads(0)
    dataset = DATASETS.build(_dataset(root, "train", size, classes=19))
    return lambda: [dataset[index] and None for index in range(len(dataset))]


def evaluation(*, model: dict, dtype: torch.dtype, root: str, size: int, workers: int) -> Job:
    dataset = _dataset(root, "val", size, model["decode_head"]["num_classes"])
    runner = Runner(
        _network(model, dtype),
        tempfile.mkdtemp(dir=root),
        val_dataloader=dict(
            dataset=dataset, num_workers=workers, sampler=dict(type="DefaultSampler", shuffle=False)
        ),
        val_evaluator=dict(type="IoUMetric"),
        val_cfg={},
        default_scope="mmseg",
    )
    return lambda: runner.val() and None


def task(
    *,
    model: dict,
    dtype: torch.dtype,
    root: str,
    size: int,
    workers: int,
    batch_size: int,
    epochs: int,
) -> Job:
    dataset = _dataset(root, "train", size, model["decode_head"]["num_classes"])
    init_default_scope("mmseg")
    iterations = epochs * (len(DATASETS.build(dataset)) // batch_size)
    clock = _Clock()
    runner = Runner(
        _network(model, dtype),
        tempfile.mkdtemp(dir=root),
        train_dataloader=dict(
            dataset=dataset,
            batch_size=batch_size,
            num_workers=workers,
            sampler=dict(type="InfiniteSampler"),
        ),
        train_cfg=dict(by_epoch=False, max_iters=iterations),
        optim_wrapper=_wrapper(dtype),
        default_hooks=dict(
            checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=iterations)
        ),
        custom_hooks=[clock],
        default_scope="mmseg",
    )

    def job() -> dict[str, float]:
        runner.train()
        return dict(seconds=time.perf_counter() - clock.start, training=clock.end - clock.start)

    return job


class _Clock(Hook):
    def before_train(self, runner: Runner) -> None:
        self.start = time.perf_counter()

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        self.end = time.perf_counter()


def _network(config: dict, dtype: torch.dtype) -> Any:
    """mmengine refuses mixed precision on a CPU, so torch's own is put around the forward pass."""
    init_default_scope("mmseg")
    network = MODELS.build(ConfigDict(config)).to(get_device())
    network.init_weights()
    network.forward = torch.autocast(get_device(), dtype, dtype != torch.float32)(network.forward)
    return network


def _wrapper(dtype: torch.dtype) -> dict[str, Any]:
    kind = "AmpOptimWrapper" if dtype == torch.float16 else "OptimWrapper"
    return dict(type=kind, optimizer=dict(OPTIMIZER))


def _dataset(root: str, part: str, size: int, classes: int) -> dict[str, Any]:
    """The cheapest of its pipelines that gives our views."""
    image, mask = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")
    resize = dict(type="Resize", scale=(2 * size, size), keep_ratio=True)
    crop = [dict(type="RandomCrop", crop_size=(size, size)), dict(type="RandomFlip", prob=0.5)]
    steps = [image, mask, resize, *crop] if part == "train" else [image, resize, mask]
    return dict(
        type="BaseSegDataset",
        data_root=root,
        img_suffix=".png",
        data_prefix=dict(img_path=f"img_dir/{part}", seg_map_path=f"ann_dir/{part}"),
        metainfo=dict(classes=list(map(str, range(classes)))),
        pipeline=[*steps, dict(type="PackSegInputs")],
    )
