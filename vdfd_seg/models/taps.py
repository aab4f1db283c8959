"""Recording of intermediate features by module name."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from ..errors import UserError


@dataclass(frozen=True, kw_only=True)
class Tap:
    """A module's output, or with `before` its input. Of several calls, the last one counts."""

    module: str  # a dotted path, in which -1 is the last of a sequence
    before: bool = False

    def find(self, network: nn.Module) -> nn.Module:
        for name in self.module.split("."):
            network = [*network.children()][-1] if name == "-1" else network.get_submodule(name)
        return network


@contextmanager
def recording(network: nn.Module, taps: Mapping[str, Tap]) -> Iterator[dict[str, Tensor]]:
    features: dict[str, Tensor] = {}

    def keep_input(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        features[name] = inputs[0].clone()  # An in-place activation may come next.

    def keep_output(name: str, _: nn.Module, __: object, output: object) -> None:
        if not isinstance(output, Tensor):
            kind = type(output).__name__
            raise UserError(f"{taps[name].module} gives a {kind}. Tap a module that gives one map.")
        features[name] = output.clone()

    with ExitStack() as hooks:
        for name, tap in taps.items():
            module = tap.find(network)
            if tap.before:
                hooks.enter_context(module.register_forward_pre_hook(partial(keep_input, name)))
            else:
                hooks.enter_context(module.register_forward_hook(partial(keep_output, name)))
        yield features
