"""Stops a run that has diverged, before it can save or score broken weights."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ..errors import DivergenceError

ITERATIONS_BETWEEN_CHECKS = 20  # A check waits for the GPU.


class FiniteLossHook(Hook):
    priority = "VERY_HIGH"

    def __init__(self) -> None:
        self._unchecked: dict[int, dict[str, Tensor]] = {}

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Mapping[str, Tensor]
    ) -> None:
        self._unchecked[batch_idx + 1] = {n: v.detach() for n, v in outputs.items() if "loss" in n}
        if len(self._unchecked) == ITERATIONS_BETWEEN_CHECKS:
            self._check_losses(runner)

    def check(self, runner: Runner) -> None:
        """No loss has seen the last step yet, and none depends on the running statistics."""
        self._check_losses(runner)
        for name, tensor in runner.model.network.state_dict().items():
            if not tensor.isfinite().all():
                raise DivergenceError(f"{name} is not finite in task {runner.model.task.number}")

    def _check_losses(self, runner: Runner) -> None:
        unchecked, self._unchecked = self._unchecked, {}
        if not unchecked:
            return
        totals = torch.stack([terms["loss"] for terms in unchecked.values()])
        all_reduce(totals)
        for (iteration, terms), is_finite in zip(
            unchecked.items(), totals.isfinite().tolist(), strict=True
        ):
            if not is_finite:
                values = torch.stack([value.float() for value in terms.values()])
                all_reduce(values, "mean")
                shown = zip(terms, values.tolist(), strict=True)
                raise DivergenceError(
                    f"The loss is not finite in task {runner.model.task.number}, iteration "
                    f"{iteration}: {', '.join(f'{n} = {v:.4g}' for n, v in shown if n != 'loss')}"
                )
