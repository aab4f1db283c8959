"""MMSegmentation's test-time padding and sliding, without all logits at full size at once."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from mmseg.models import EncoderDecoder
from torch import Tensor

from ..models.input_size import SizeConstraint
from ..models.pixel_classes import LazyLogits


def get_test_padding(network: EncoderDecoder) -> dict[str, Any]:
    """Return model.data_preprocessor.test_cfg, without the keys that are None."""
    padding = getattr(network.data_preprocessor, "test_cfg", None) or {}
    return {key: value for key, value in padding.items() if value is not None}


def compute_logits(
    network: EncoderDecoder, constraint: SizeConstraint, inputs: Tensor
) -> LazyLogits:
    """Apply model.test_cfg to one preprocessed image, (1, channels, height, width)."""
    windows = {}
    for rows, columns in list_sliding_windows(network, inputs.shape[2:]):
        window = inputs[..., rows, columns]
        padded = constraint.pad_inputs(network, window)
        logits = LazyLogits.from_tensor(network.decode_head(network.extract_feat(padded))[0])
        resized = logits.resize(padded.shape[2:], network.align_corners)
        windows[rows.start, columns.start] = resized.crop(window.shape[2:])
    if len(windows) == 1:
        return windows[0, 0]
    class_count, (height, width) = network.out_channels, inputs.shape[2:]

    def compute_rows(start: int, stop: int) -> Tensor:
        sums = inputs.new_zeros(1, class_count, stop - start, width)
        counts = inputs.new_zeros(stop - start, width)
        for (top, left), logits in windows.items():
            first, end = max(start, top), min(stop, top + logits.size[0])
            if first < end:
                region = ..., slice(first - start, end - start), slice(left, left + logits.size[1])
                sums[region] += logits.compute_rows(first - top, end - top)
                counts[region] += 1
        return sums.div_(counts)

    return LazyLogits(
        size=(height, width), compute_rows=compute_rows, logits_per_row=class_count * width
    )


def list_sliding_windows(network: EncoderDecoder, size: Sequence[int]) -> list[tuple[slice, ...]]:
    """Return the rows and columns of each forward pass, in MMSegmentation's order."""
    settings = network.test_cfg
    if settings["mode"] == "whole":
        return [(slice(0, None), slice(0, None))]
    axes = []
    for length, side, stride in zip(size, settings["crop_size"], settings["stride"], strict=True):
        last_start = max(length - side, 0)
        starts = [*range(0, last_start, stride), last_start]
        axes.append([slice(start, start + side) for start in starts])
    return list(product(*axes))
