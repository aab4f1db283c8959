"""The model of a checkpoint with nothing of continual learning left in it."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from mmseg.models import EncoderDecoder
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import Tensor

from ..engine import Checkpoint, refuse_code
from ..engine.options import walk
from ..engine.stored_config import remove_pretrained_settings
from ..errors import blame_config
from ..models import ContinualSegmentor
from ..models.input_size import SizeConstraint
from ..models.segmentor import listed_heads
from .logits import get_test_padding

LONGEST_SIDE = 2**16  # No limit, where only the short side is to be set.
UNLEARNED_LOGIT = -1e4  # It is finite in float16 too.


@dataclass(frozen=True, kw_only=True)
class PlainModel:
    """`predict` runs what `export` writes, so the two agree. Output i is class id i."""

    config: dict[str, Any]  # for mmseg.apis.init_model
    network: EncoderDecoder
    classes: list[str]
    palette: list[list[int]]
    learned_ids: list[int]  # Any other class id has UNLEARNED_LOGIT.
    size_constraint: SizeConstraint

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "PlainModel":
        stored, classes = checkpoint.config, len(checkpoint.classes)
        pipeline = stored["val_dataloader"]["dataset"]["pipeline"]
        model = _without_class_weight_files(stored["model"])
        refuse_code({"model": model, "losses": stored["continual_losses"], "": pipeline})
        init_default_scope("mmseg")
        settings = _without_pretraining(model, classes)
        with blame_config("model"):
            continual = MODELS.build({**copy.deepcopy(settings), "num_classes": classes})
            losses = {n: MODELS.build(loss) for n, loss in stored["continual_losses"].items()}
            continual.use_losses(losses)
        checkpoint.load_weights(continual, otherwise="The checkpoint does not fit its own config.")
        for loss in losses.values():
            loss.fold_network(continual)

        id_count = len(checkpoint.classes_by_id)
        plain = _without_pretraining(settings, id_count) | {"type": "EncoderDecoder"}
        plain.pop("taps", None)
        network = revert_sync_batchnorm(MODELS.build(ConfigDict(copy.deepcopy(plain))))
        network.load_state_dict(_index_classifiers_by_id(continual, checkpoint.class_ids))
        network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        exported = _add_test_padding(plain, network, continual.size_constraint)
        return cls(
            config=dict(
                default_scope="mmseg", model=exported, test_pipeline=list(_test_view(pipeline))
            ),
            network=network,
            classes=checkpoint.classes_by_id,
            palette=checkpoint.palette_by_id,
            learned_ids=checkpoint.class_ids,
            size_constraint=continual.size_constraint,
        )


def _index_classifiers_by_id(model: ContinualSegmentor, class_ids: list[int]) -> dict[str, Tensor]:
    """Return the network's state dict, with each classifier's row i moved to `class_ids[i]`."""
    state = model.network.state_dict()
    for head_name, head in model.network.named_modules():
        if isinstance(head, BaseDecodeHead):
            for name, fill_value in (("weight", 0), ("bias", UNLEARNED_LOGIT)):
                rows = state[key := f"{head_name}.conv_seg.{name}"]
                state[key] = rows.new_full((max(class_ids) + 1, *rows.shape[1:]), fill_value)
                state[key][class_ids] = rows
    return state


def _add_test_padding(
    settings: dict[str, Any], network: EncoderDecoder, constraint: SizeConstraint
) -> dict[str, Any]:
    """Express `constraint` for MMSegmentation, which pads to a size or a divisor, but not both."""
    if constraint == SizeConstraint() or not settings.get("data_preprocessor"):
        return settings
    padding, test_cfg = get_test_padding(network), dict(network.test_cfg)
    size = padding.get("size", (1, 1))
    if constraint.divisor > 1 and test_cfg["mode"] == "slide":
        # If the image contains a window, every forward pass has the window's size.
        test_cfg["crop_size"] = constraint.round_size(test_cfg["crop_size"])
        size = tuple(map(max, size, test_cfg["crop_size"]))
    elif constraint.divisor > 1 and "size" not in padding:
        padding.setdefault("size_divisor", 1)
    if "size_divisor" in padding:
        padding["size_divisor"] = math.lcm(padding["size_divisor"], constraint.divisor)
    else:
        padding["size"] = constraint.round_size(size)
    preprocessor = {**settings["data_preprocessor"], "test_cfg": padding}
    return {**settings, "data_preprocessor": preprocessor, "test_cfg": test_cfg}


def _without_class_weight_files(model: Mapping[str, Any]) -> dict[str, Any]:
    """A loss would read such a file when it is built, and inference needs no loss."""
    settings = copy.deepcopy(dict(model))
    for key, section in walk(settings):
        is_loss = isinstance(section, dict) and ".loss_decode" in key
        if is_loss and isinstance(section.get("class_weight"), str):
            del section["class_weight"]
    return settings


def _without_pretraining(model: Mapping[str, Any], classes: int) -> dict[str, Any]:
    settings = copy.deepcopy(dict(model))
    remove_pretrained_settings(settings)
    for _, part in walk(settings):
        if isinstance(part, dict) and part.get("type") == "SyncBN":
            part["type"] = "BN"
    for head in listed_heads(settings["decode_head"], settings.get("auxiliary_head")):
        head["num_classes"] = classes
        head.pop("out_channels", None)
    return {**settings, "test_cfg": settings.get("test_cfg") or dict(mode="whole")}


def _test_view(pipeline: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """At the scale at which the model was scored, but of the whole image and without a mask."""
    for step in pipeline:
        if step["type"] == "CentreView":
            scale = (LONGEST_SIDE, step["size"])
            yield dict(type="Resize", scale=scale, keep_ratio=True, backend="pillow")
        elif step["type"] not in ("LoadAnnotations", "LoadMask"):
            yield dict(step)
