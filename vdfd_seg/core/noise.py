"""Privacy noise for the mean gradients, scaled by how much the images' gradients vary."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .parameters import SharedParameter


class Pair(NamedTuple):
    """Two images whose gradients are compared, and for which outputs."""

    first: int
    second: int
    outputs: list[int]
    weight: float


def draw_pairs(holds: np.ndarray, count: int, generator: np.random.Generator) -> list[Pair]:
    """`count` pairs for each output. `holds` (images, outputs) says where an output is not zero.

    The first image always holds the output, or a rare class would seem not to vary at all. The
    weights make up for the pairs that this leaves out.
    """
    pairs = []
    columns, group_of = np.unique(holds.T, axis=0, return_inverse=True)
    for group, column in enumerate(columns):
        outputs = np.flatnonzero(group_of == group).tolist()
        for first in generator.choice(np.flatnonzero(column), count).tolist():
            second = int(first + generator.integers(1, len(column))) % len(column)
            weight = column.mean() * (1 if column[second] else 2) / count
            pairs.append(Pair(first, second, outputs, float(weight)))
    return pairs


class GradientVariance:
    """The variance over images of every weight's gradient, as far as compression sees it.

    Half the squared difference of two images' gradients is an unbiased estimate, and takes one
    backward pass. So no mean has to be kept for each weight and output.
    """

    def __init__(self, parameters: Mapping[str, SharedParameter], num_outputs: int) -> None:
        self._parameters = parameters
        self._totals = {
            name: shared.value.new_zeros(*shared.shape, num_outputs)
            for name, shared in parameters.items()
        }

    def add(self, pair: Pair, outputs: Tensor) -> None:
        """Take in a pair's outputs (2, C), from a network in evaluation mode."""
        values = [shared.value for shared in self._parameters.values()]
        first, second = outputs
        for index in pair.outputs:
            gaps = torch.autograd.grad(
                first[index] - second[index], values, retain_graph=True, materialize_grads=True
            )
            for (name, shared), gap in zip(self._parameters.items(), gaps, strict=True):
                self._totals[name][..., index] += pair.weight * shared.summarise(gap.square()) / 2

    def pool(self, summed: Callable[[Tensor], Tensor]) -> None:
        """As `GradientPass.pool`."""
        self._totals = {name: summed(total) for name, total in self._totals.items()}

    def add_noise(self, gradients: Mapping[str, Tensor], level: float) -> dict[str, Tensor]:
        """As if each weight's mean gradient had got N(0, level·σ²) before a filter is averaged.

        The generator is seeded by the operating system, so nothing stored can reproduce it.
        """
        generator = np.random.default_rng()
        noisy = {}
        for name, gradient in gradients.items():
            spread = (level * self._totals[name]).sqrt()
            draws = gradient.new_tensor(generator.standard_normal(gradient.shape))
            noisy[name] = gradient + draws * spread / self._parameters[name].fan_in
        return noisy
