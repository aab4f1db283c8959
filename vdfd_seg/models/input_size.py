"""Finds the input sizes that a network accepts, and pads other sizes to them."""

import copy
import warnings
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from torch import Tensor

from ..errors import CONFIG_ERRORS, find_memory_error

PROBE_SIDES = (64, 128, 256, 512)


@dataclass(frozen=True, kw_only=True)
class SizeConstraint:
    """Each side of an input must be a multiple of `divisor`, and at least `min_side`."""

    divisor: int = 1
    min_side: int = 1

    def round_size(self, size: Sequence[int | torch.SymInt]) -> tuple[int, ...]:
        """Return the smallest accepted size that contains `size`, which may be symbolic."""
        return tuple(_round_up(torch.sym_max(side, self.min_side), self.divisor) for side in size)

    def pad_inputs(self, network: EncoderDecoder, inputs: Tensor) -> Tensor:
        if self == SizeConstraint():
            return inputs
        return pad_to_size(network, inputs, self.round_size(inputs.shape[2:]))

    def run_padded(self, network: EncoderDecoder, inputs: Tensor) -> Tensor:
        """Return the logits of `network` in float32, at the size of `inputs`."""
        padded = self.pad_inputs(network, inputs)
        logits = network.decode_head(network.extract_feat(padded)).float()
        size, align_corners = padded.shape[2:], network.align_corners
        logits = F.interpolate(logits, size, mode="bilinear", align_corners=align_corners)
        return logits if padded is inputs else crop_to_size(logits, inputs.shape[2:])


def pad_to_size(network: EncoderDecoder, inputs: Tensor, size: Sequence[int]) -> Tensor:
    """Pad the bottom and the right of a normalized batch, as the network's preprocessor does."""
    padding = (0, size[1] - inputs.shape[3], 0, size[0] - inputs.shape[2])
    return F.pad(inputs, padding, value=getattr(network.data_preprocessor, "pad_val", 0))


def crop_to_size(logits: Tensor, size: Sequence[int]) -> Tensor:
    return logits[..., : size[0], : size[1]]


def probe_size_constraint(network: EncoderDecoder, channel_count: int) -> SizeConstraint:
    """Run a copy of `network` on small inputs, since no config key declares its constraint."""
    network = copy.deepcopy(network).eval()

    @cache
    def accepts_size(height: int, width: int) -> bool:
        inputs = torch.zeros(1, channel_count, height, width)
        try:
            network.decode_head(EncoderDecoder.extract_feat(network, inputs))
        except (*CONFIG_ERRORS, ArithmeticError, RuntimeError) as error:
            if find_memory_error(error):
                raise
            return False
        return True

    # BEiT accepts only the size of its position embedding, which is its sliding window's.
    window_sides = (network.test_cfg.get("crop_size") or ())[:1]
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        for side in (*PROBE_SIDES, *window_sides):
            if accepts_size(side, side):
                return _search_constraint(accepts_size, side)
    return SizeConstraint()  # The size is not the cause, and the first batch reports the error.


def _search_constraint(accepts_size: Callable[[int, int], bool], side: int) -> SizeConstraint:
    # One side above a multiple and one below it cover layers that round down and that round up.
    powers = [2**exponent for exponent in range((side - 1).bit_length())]
    divisor = next((n for n in powers if accepts_size(side + n, 2 * side - n)), side)
    if accepts_size(divisor, divisor):
        return SizeConstraint(divisor=divisor, min_side=divisor)
    sides = range(divisor, side + divisor, divisor)
    index = bisect_left(sides, True, hi=len(sides) - 1, key=lambda n: accepts_size(n, n))
    return SizeConstraint(divisor=divisor, min_side=sides[index])


@dataclass(frozen=True, kw_only=True)
class TrainingPaddingHook:
    """A SegDataPreProcessor's pre-hook that sets the size to which it pads a training batch."""

    constraint: SizeConstraint
    size: Sequence[int]  # the preprocessor's settings in the config
    size_divisor: int

    def __call__(self, preprocessor: Any, arguments: tuple[Mapping[str, Any], ...]) -> None:
        sizes = [self.size, *(image.shape[-2:] for image in arguments[0]["inputs"])]
        size = [_round_up(max(sides), self.size_divisor) for sides in zip(*sizes, strict=True)]
        preprocessor.size, preprocessor.size_divisor = self.constraint.round_size(size), None


def _round_up(length: Any, divisor: int) -> Any:
    return (length + divisor - 1) // divisor * divisor
