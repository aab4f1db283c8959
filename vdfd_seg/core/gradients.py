"""The mean gradient of each output, taken without convolution weight gradients."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .parameters import SharedParameter


class GradientPass:
    """Averages gradients over a task, with the network in evaluation mode.

    with GradientPass(network, parameters, num_outputs=10) as gradients:
        for images in loader:
            for index, outputs in enumerate(network(images).T):
                gradients.add(index, outputs.sum(), count=len(images))
    gradients.mean()
    """

    def __init__(
        self, network: nn.Module, parameters: Mapping[str, SharedParameter], num_outputs: int
    ) -> None:
        self._network = network
        self._parameters = parameters
        self._summed = {shared.value for shared in parameters.values() if shared.fan_in > 1}
        self._probes: dict[Tensor, Tensor] = {}
        self._sizes = [shared.shape[0] * shared.shape[1] for shared in parameters.values()]
        any_parameter = next(iter(parameters.values())).value
        self._totals = any_parameter.new_zeros(num_outputs, sum(self._sizes))
        self.counts = [0] * num_outputs
        self._cleanup = ExitStack()

    def __enter__(self) -> "GradientPass":
        self._cleanup.callback(self._network.train, self._network.training)
        self._cleanup.enter_context(torch.enable_grad())
        self._network.eval()
        for layer in self._network.modules():
            # A subclass with its own forward may pad or rescale, so it gets a weight gradient.
            is_plain = type(layer).forward in (nn.Conv2d.forward, nn.Linear.forward)
            if is_plain and layer.weight in self._summed:
                self._cleanup.enter_context(layer.register_forward_hook(self._attach_probe))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, index: int, total: Tensor, count: int) -> None:
        """Take in `total`, the sum of output `index` over `count` images or pixels."""
        parameters = list(self._parameters.values())
        sources = [self._probes.get(shared.value, shared.value) for shared in parameters]
        gradients = torch.autograd.grad(total, sources, retain_graph=True, materialize_grads=True)
        summaries = [
            shared.summarise(gradient).flatten() if source is shared.value else gradient
            for shared, source, gradient in zip(parameters, sources, gradients, strict=True)
        ]
        self._totals[index] += torch.cat(summaries)
        self.counts[index] += count

    def pool(self, summed: Callable[[Tensor], Tensor]) -> None:
        """Take in the passes of other processes. `summed` adds a tensor up over all of them."""
        self._totals = summed(self._totals)
        self.counts = summed(torch.tensor(self.counts)).tolist()

    def mean(self) -> dict[str, Tensor]:
        """Per parameter, the matrices to decompose: (matrices, rows, outputs)."""
        if 0 in self.counts:
            raise ValueError(f"no gradient was added for output {self.counts.index(0)}")
        means = self._totals.T / self._totals.new_tensor(self.counts)
        return {
            name: mean.reshape(*shared.shape, -1) / shared.fan_in
            for (name, shared), mean in zip(
                self._parameters.items(), means.split(self._sizes), strict=True
            )
        }

    def _attach_probe(self, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        weight = layer.weight
        if weight not in self._probes:
            self._probes[weight] = weight.new_zeros(len(weight), requires_grad=True)
        with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
            windows = _window_sums(layer, inputs[0]).to(output.dtype)
        channel_dim = 1 if isinstance(layer, nn.Conv2d) else -1
        return _FilterProbe.apply(output, self._probes[weight], windows, channel_dim)


def sample_outputs(holds: Tensor, samples: int) -> dict[tuple[int, ...], list[int]]:
    """For each output its first `samples` images, and the outputs that have those in common.

    `holds` (images, outputs) says where an output is not zero.
    """
    groups = defaultdict(list)
    for output, column in enumerate(holds.T):
        groups[tuple(column.nonzero().flatten()[:samples].tolist())].append(output)
    return groups


def _window_sums(layer: nn.Conv2d | nn.Linear, inputs: Tensor) -> Tensor:
    """What a filter of ones would give, as (positions, groups)."""
    dtype = layer.weight.dtype
    if isinstance(layer, nn.Linear):
        return inputs.sum(dim=-1).reshape(-1, 1)
    channel_sums = inputs.unflatten(1, (layer.groups, -1)).sum(dim=2).to(dtype)
    ones = channel_sums.new_ones(layer.groups, 1, *layer.kernel_size)
    return layer._conv_forward(channel_sums, ones, None).movedim(1, -1).flatten(end_dim=-2)


class _FilterProbe(torch.autograd.Function):
    """Stands for an amount, always zero, that is added to every weight of a filter.

    It would move the output by that amount times the window sum, so its gradient is the sum of
    the filter's gradient, for the price of a matrix-vector product.
    """

    @staticmethod
    def forward(
        context: Any, output: Tensor, probe: Tensor, windows: Tensor, channel_dim: int
    ) -> Tensor:
        context.mark_dirty(output)  # Saves a copy, and lets an in-place activation follow.
        context.save_for_backward(windows)
        context.channel_dim = channel_dim
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (windows,) = context.saved_tensors
        by_group = gradient.movedim(context.channel_dim, -1).reshape(*windows.shape, -1)
        return gradient, torch.einsum("pg,pgf->gf", windows, by_group).flatten(), None, None
