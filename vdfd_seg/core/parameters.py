"""Which parameters VDFD holds in place, and the summary ρ(w) through which it sees each."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

LinearForm = Literal["averaged", "per_row"]


@dataclass(frozen=True, kw_only=True)
class SharedParameter:
    """A parameter whose gradient is stored as `shape[0]` matrices of `shape[1]` rows each."""

    value: nn.Parameter
    shape: tuple[int, int]

    @property
    def fan_in(self) -> int:
        """The number of weights behind each entry of ρ: a filter's size, or 1."""
        return self.value.numel() // (self.shape[0] * self.shape[1])

    def summarise(self, tensor: Tensor) -> Tensor:
        """Apply ρ to the parameter or to its gradient."""
        if self.fan_in > 1:
            tensor = tensor.sum(dim=tuple(range(1, tensor.ndim)))
        return tensor.reshape(self.shape)


def shared_parameters(
    network: nn.Module, *, linear: LinearForm = "averaged"
) -> dict[str, SharedParameter]:
    """The trainable parameters of `network` by name."""
    if linear not in ("averaged", "per_row"):
        raise ValueError(f"linear must be 'averaged' or 'per_row', not {linear!r}")
    return {
        name: SharedParameter(value=value, shape=_summary_shape(network, name, value, linear))
        for name, value in network.named_parameters()
        if value.requires_grad
    }


def _summary_shape(
    network: nn.Module, name: str, value: Tensor, linear: LinearForm
) -> tuple[int, int]:
    owner = network.get_submodule(name.rpartition(".")[0])
    if value.ndim == 2 and isinstance(owner, nn.Linear | nn.MultiheadAttention):
        return (value.shape[0], value.shape[1]) if linear == "per_row" else (1, len(value))
    if value.ndim > 2 and isinstance(owner, nn.modules.conv._ConvNd):
        return 1, len(value)
    return 1, value.numel()
