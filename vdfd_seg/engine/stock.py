"""Reads an ordinary MMSegmentation config as one of ours. docs/networks.md lists the changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UserError, blame_config
from ..files import is_directory
from ..models.segmentor import listed_heads
from ..scenarios import VOID
from .stock_schedule import convert_schedule

STOCK_MODELS = (
    "EncoderDecoder",
    "CascadeEncoderDecoder",
    "DepthEstimator",
    "MultimodalEncoderDecoder",
)
# The engine makes its own of these, or has no use for them.
UNUSED_IN_LOADERS = ("batch_sampler", "drop_last", "persistent_workers", "pin_memory", "sampler")
SAMPLERS = ("DefaultSampler", "InfiniteSampler")
# These options of IoUMetric select its printed tables and files, and do not change the mIoU.
IOU_OUTPUT_KEYS = ("beta", "collect_device", "iou_metrics", "output_dir", "prefix")
IOU_DEFAULTS = {"format_only": False, "ignore_index": VOID, "nan_to_num": None}
AMP_BY_DTYPE = {"bfloat16": True, "float32": False}


def is_stock(written: Mapping[str, Any]) -> bool:
    return (written.get("model") or {}).get("type") in STOCK_MODELS


def from_stock(
    stock: Mapping[str, Any], schedule: Mapping[str, Any], *, overrides_root: bool
) -> dict[str, Any]:
    """Convert the MMSegmentation config `stock`.

    `schedule` has the defaults of a task's settings. With `overrides_root`, the file sets
    data_root in order to replace the root of its base's datasets.
    """
    config = {key: value for key, value in stock.items() if key != "train_cfg"}
    with blame_config("model"):
        config["model"] = _model(stock["model"])
    with blame_config("train_dataloader"):
        config["train_dataloader"], repeat_count = _convert_loader(stock, "train_dataloader")
    with blame_config("val_dataloader"):
        config["val_dataloader"], _ = _convert_loader(stock, "val_dataloader")
    config["data_root"] = _take_root(config, overrides_root=overrides_root)
    with blame_config("val_evaluator"):
        config["val_evaluator"] = _convert_evaluator(stock.get("val_evaluator") or {})
    with blame_config("optim_wrapper"):
        wrapper = config["optim_wrapper"] = dict(stock["optim_wrapper"])
        if wrapper.get("type") in ("AmpOptimWrapper", "OptimWrapper"):
            del wrapper["type"]
        wrapper.pop("loss_scale", None)  # The engine scales the loss dynamically.
        if dtype := wrapper.pop("dtype", None):
            if dtype not in AMP_BY_DTYPE:
                raise ValueError(
                    f"dtype={dtype!r} is not supported. Remove it and set amp=True, which selects "
                    "bfloat16, or float16 on a GPU without bfloat16."
                )
            config.setdefault("amp", AMP_BY_DTYPE[dtype])
        learning_rate = wrapper["optimizer"].pop("lr")
    config.setdefault("vis_backends", (stock.get("visualizer") or {}).get("vis_backends", []))
    return config | convert_schedule(stock, schedule, learning_rate, repeat_count)


def _model(model: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(heads := model["decode_head"], list):
        raise UserError(
            f"A cascade of {' and '.join(head['type'] for head in heads)} is not supported. The "
            "decode head must be one head that ends in conv_seg."
        )
    if model["type"] != "EncoderDecoder":
        raise UserError(f"{model['type']} is not supported. The model must be an EncoderDecoder.")
    for head in listed_heads(heads, model.get("auxiliary_head")):
        if head.get("out_channels") == head.pop("num_classes", None):  # The dataset decides.
            head.pop("out_channels", None)
    return {**model, "type": "ContinualSegmentor"}


def _convert_loader(stock: Mapping[str, Any], key: str) -> tuple[dict[str, Any], int]:
    """Return the loader under `key`, and the number of times that it repeats its dataset."""
    loader = stock[key]
    _validate_sampling(loader, is_training=key == "train_dataloader")
    dataset, repeat_count = loader["dataset"], 1
    while dataset["type"] == "RepeatDataset":
        dataset, repeat_count = dataset["dataset"], repeat_count * dataset["times"]
    if "datasets" in dataset or "dataset" in dataset:
        raise ValueError(
            f"{dataset['type']} is not supported. In a config that has this one as its base, put "
            "one of its datasets in its place: dataset=dict(_delete_=True, type=...)"
        )
    settings = {name: value for name, value in loader.items() if name not in UNUSED_IN_LOADERS}
    return {**settings, "dataset": dataset}, repeat_count


def _validate_sampling(loader: Mapping[str, Any], *, is_training: bool) -> None:
    sampler = {"type": SAMPLERS[0], "shuffle": True, **(loader.get("sampler") or {})}
    checks = {
        f"sampler.type={sampler['type']}": sampler["type"] in SAMPLERS,
        f"sampler.seed={sampler.get('seed')}": not is_training or sampler.get("seed") is None,
        "sampler.shuffle=False": not is_training or sampler["shuffle"],
        "batch_sampler": not loader.get("batch_sampler"),
        "drop_last=True": is_training or not loader.get("drop_last"),
    }
    if unsupported := [setting for setting, is_supported in checks.items() if not is_supported]:
        raise ValueError(
            f"{unsupported[0]} is not supported. Training shuffles a task's images uniformly with "
            "the run's seed, and evaluation reads every image once."
        )


def _convert_evaluator(evaluator: Any) -> dict[str, Any]:
    """Replace IoUMetric by MeanIoU. Experiment validates any other metric."""
    metrics = [evaluator] if isinstance(evaluator, Mapping) else evaluator
    converted = []
    for metric in metrics:
        settings = {"type": "IoUMetric"} | {
            key: value for key, value in metric.items() if key not in IOU_OUTPUT_KEYS
        }
        for key, default in IOU_DEFAULTS.items():
            if (value := settings.pop(key, default)) != default:
                raise ValueError(f"{key}={value} is not supported. It must be {default}.")
        converted.append({"type": "MeanIoU"} if settings["type"] == "IoUMetric" else settings)
    if any(metric != converted[0] for metric in converted):
        types = " and ".join(metric["type"] for metric in metrics)
        raise ValueError(f"it has the metrics {types}, and a run supports one")
    return converted[0]


def _take_root(config: Mapping[str, Any], *, overrides_root: bool) -> str:
    """A base's datasets keep the root that they were written with, whatever its child sets."""
    train, val = (
        config[key]["dataset"].pop("data_root", None) or "."
        for key in ("train_dataloader", "val_dataloader")
    )
    if Path(train) != Path(val):
        raise UserError(f"The datasets have two roots, {train} and {val}. Give them one.")
    written = config.get("data_root") or train
    if is_directory(written) and is_directory(train) and not Path(written).samefile(train):
        if train != ".":
            raise UserError(f"data_root is {written}, but the datasets have {train}. Set both.")
        return train
    return written if overrides_root or is_directory(written) else train
