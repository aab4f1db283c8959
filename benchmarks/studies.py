"""What comparison.py runs: the benchmarks, the baselines' treatments, and the ablation's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from vdfd_seg.datasets.camvid import DRIVES
from vdfd_seg.engine import read_config

SEGMENTATION = ("finetune", "vdfd", "ewc", "lwf", "ilt", "mib", "plop", "rcil")
WEIGHT_FACTORS = (0.1, 3)
JOINT_RATE_FACTORS = (0.4, 2.5)
CLIP = "schedule.later.max_grad_norm=3"
FROZEN_NORMS = "schedule.later.freeze_norm"
FROZEN_BACKBONE = "schedule.later.freeze_backbone_for_classes"
# The row name and options of the alternative to a shipped schedule. Only voc-small's is steadied.
ALTERNATIVE_SCHEDULE = {
    "domains": ("steadied", (f"{FROZEN_NORMS}=True", CLIP)),
    "classes": (
        "VOC schedule",
        (
            f"{FROZEN_NORMS}=False",
            "schedule.later.max_grad_norm=None",
            "schedule.later.classifier_lr_mult=1",
        ),
    ),
}
# VDFD+'s schedules, and what a baseline's row is called when it takes one.
OUR_SCHEDULE = {
    "domains": ("clipped", (CLIP,)),
    "classes": ("frozen backbone", (f"{FROZEN_BACKBONE}=True",)),
    "images": ("", ()),
}

_read_once = cache(read_config)


@dataclass(frozen=True)
class Row:
    method: str
    remark: str = ""
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.method}, {self.remark}" if self.remark else self.method

    def varied(self, remark: str, *options: str) -> "Row":
        remarks = ", ".join(filter(None, [self.remark, remark]))
        return Row(self.method, remarks, (*self.options, *options))


@dataclass(frozen=True)
class Benchmark:
    name: str
    setting: Literal["domains", "classes", "images"]
    config: str
    data: str  # a folder that cuts.py lays out
    options: tuple[str, ...] = ()
    old_classes: int | None = None  # with the background
    joint_of: "Benchmark | None" = None  # has the same images and classes, and so the same `joint`

    def config_of(self, method: str) -> str:
        has_ssl = method.startswith("vdfd") and self is CIFAR
        return f"{method}/{self.config}{'-ssl' if has_ssl else ''}"


CAMVID = Benchmark("drives", "domains", "camvid_1-1", "camvid")
VOC = Benchmark("voc_15-1", "classes", "voc-small_15-1", "voc", old_classes=16)
CIFAR = Benchmark("cifar", "images", "cifar100-small_class-10-split", "cifar")
# The search and the ablation see neither the stretches, the reversed drives nor 10-1.
SCORED = (
    CAMVID,
    replace(
        CAMVID,
        name="stretches",
        data="stretches",
        options=(f"scenario.order=[{','.join(f'stretch{n:02}' for n in range(1, 17))}]",),
        joint_of=CAMVID,
    ),
    replace(
        CAMVID,
        name="reversed",
        options=(f"scenario.order=[{','.join(reversed(DRIVES))}]",),
        joint_of=CAMVID,
    ),
    VOC,
    replace(VOC, name="voc_10-1", options=("scenario.split=10-1",), old_classes=11, joint_of=VOC),
    CIFAR,
)
# These score a part of the training images. CamVid's views shrink, and CIFAR goes without SSL.
CUTS = {
    "domains": replace(
        CAMVID,
        name="drives-cut",
        data="camvid-cut",
        options=(
            "train_dataloader.dataset.pipeline.2.size=96",
            "val_dataloader.dataset.pipeline.1.scale=(134,101)",
        ),
    ),
    "classes": replace(VOC, name="voc-cut", data="voc-cut"),
    "images": replace(
        CIFAR,
        name="cifar-cut",
        options=(
            "train_dataloader.dataset.per_class=(0,75)",
            "val_dataloader.dataset.part=train",
            "val_dataloader.dataset.per_class=(75,100)",
        ),
    ),
}


def treatments(benchmark: Benchmark) -> Iterator[Row]:
    """Every baseline's shipped schedule, and in segmentation the alternative and VDFD+'s."""
    if benchmark.setting == "images":
        yield from map(Row, ("finetune", "vdfd"))
    else:
        for method in SEGMENTATION:
            yield Row(method)
            yield Row(method, *ALTERNATIVE_SCHEDULE[benchmark.setting])
            yield Row(method, *OUR_SCHEDULE[benchmark.setting])
    yield Row("joint")


def rescaled(benchmark: Benchmark, row: Row) -> Iterator[Row]:
    """The row with all its weights scaled, or for `joint` its rate."""
    config = _read_once(benchmark.config_of(row.method))
    losses = config.get("continual_losses", {}).get(row.method, {})
    values = {
        f"continual_losses.{row.method}.{key}": value
        for key, value in losses.items()
        if key.endswith("weight")
    }
    what, factors = "weights", WEIGHT_FACTORS
    if row.method == "joint":
        values = {"schedule.first.lr": config["schedule"]["first"]["lr"]}
        what, factors = "rate", JOINT_RATE_FACTORS
    for factor in factors if values else ():
        options = (f"{key}={factor * value:g}" for key, value in values.items())
        yield row.varied(f"{what} x{factor}", *options)


def ablations(benchmark: Benchmark) -> Iterator[Row]:
    whole, setting = Row("vdfd_plus"), benchmark.setting
    yield whole
    _, schedule = OUR_SCHEDULE[setting]
    yield Row("vdfd", "no Gaussians", schedule)
    yield whole.varied("no drift", "continual_losses.gaussians.ridge=None")
    if setting == "classes":
        both = read_config("_base_/methods/vdfd_plus")
        keys = ("continual_losses", "custom_hooks")
        yield whole.varied("with penalty", *(f"+{key}={both[key]}" for key in keys))
    else:
        yield whole.varied("no penalty", "continual_losses.vdfd.weight=0")
    if setting == "images":
        yield whole.varied("last stage only", "continual_losses.gaussians.layers=[]")
    else:
        yield whole.varied("no balance", "continual_losses.gaussians.balance=0")
    if setting == "domains":
        yield whole.varied("no clip", "schedule.later.max_grad_norm=None")
        yield whole.varied("frozen norms", f"{FROZEN_NORMS}=True")
    if setting == "classes":
        yield whole.varied("norms learn", f"{FROZEN_NORMS}=False")
        yield whole.varied("backbone learns", f"{FROZEN_BACKBONE}=False")
