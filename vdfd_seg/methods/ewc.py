"""Online EWC (Kirkpatrick et al., PNAS 2017), in the arithmetic of PLOP's repository."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from mmengine.runner import Runner
from mmseg.registry import HOOKS, MODELS
from torch import Tensor

from ..models import ContinualLoss, ContinualModel, ForwardRecord, MethodHook
from ..scenarios import Task
from .passes import last_batches, summed
from .terms import checked_weight

FLOAT32_RESOLUTION = 1e-7


@HOOKS.register_module()
class FisherHook(MethodHook):
    """Keeps a running mean of squared gradients, in which the newest batch has the share `alpha`.

    Only a task's last few batches count in it, and the weights hardly move during those.
    So they are run again at the final weights, which costs the other iterations nothing and lets
    EWC start from any method's first task.
    """

    def __init__(self, alpha: float = 0.9) -> None:
        if not isinstance(alpha, float) or not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}")
        self.alpha = alpha

    def after_train(self, runner: Runner) -> None:
        iterations = len(runner.train_dataloader)
        counted = min(math.ceil(math.log(FLOAT32_RESOLUTION, 1 - self.alpha)), iterations)
        model = runner.model.plain_copy().train()  # Its norms' statistics will move.
        parameters = {n: p for n, p in model.shared_network.named_parameters() if p.requires_grad}
        for loss in self.losses:
            loss.carry_over(parameters, share=(1 - self.alpha) ** (iterations - counted))
        # Dropout must not depend on who trained the task.
        torch.manual_seed(runner.seed + runner.rank)
        with model.unscaled_precision():
            for inputs, labels in last_batches(runner, "Fisher pass", counted):
                share = len(inputs) / runner.train_dataloader.batch_size
                gradients = torch.autograd.grad(
                    share * model.cross_entropy(model.observe(inputs, labels)),
                    list(parameters.values()),
                    materialize_grads=True,
                )
                for name, gradient in zip(parameters, gradients, strict=True):
                    squared = summed(gradient.contiguous()).square()
                    for loss in self.losses:
                        loss.fisher[name].lerp_(squared, self.alpha)


@MODELS.register_module()
class EWCLoss(ContinualLoss):
    needs_teacher = True  # for its weights; it is never run
    needs_hook = FisherHook

    def __init__(self, *, weight: float = 100.0) -> None:
        super().__init__()
        self.weight = checked_weight("weight", weight)
        self.fisher: dict[str, Tensor] = {}
        self._classes_added: list[int] = []
        self._anchors: list[tuple[Tensor, Tensor, Tensor]] = []

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        if model.teacher is not None:
            # The released code has a classifier for each task, and scales each by itself.
            blocks = dict.fromkeys(model.classifier.parameters(), self._classes_added)
            for name, fisher in self.fisher.items():
                value, anchor = model.get_parameter(name), model.teacher.model.get_parameter(name)
                importance = _scaled_to_unit(fisher.split(blocks.get(value, [len(fisher)])))
                self._anchors.append((value, anchor, importance.to(value.device)))
        if task.new_classes:
            self._classes_added.append(task.new_classes)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        moves = [
            (importance * (value[: len(anchor)] - anchor).square()).sum()
            for value, anchor, importance in self._anchors
        ]
        return {"loss_weights": self.weight * torch.stack(moves).sum()}

    def end_task(self) -> None:
        self._anchors = []

    def carry_over(self, parameters: Mapping[str, Tensor], share: float) -> None:
        """Start a task's mean from `share` of the last one's, or of 1 for new weights."""
        for name, value in parameters.items():
            fisher = torch.ones_like(value)
            if name in self.fisher:
                fisher[: len(self.fisher[name])] = self.fisher[name]
            self.fisher[name] = fisher * share

    def memory(self) -> dict[str, Any]:
        fisher = {name: value.cpu() for name, value in self.fisher.items()}
        return {"fisher": fisher, "classes_added": self._classes_added}

    def load_memory(self, stored: dict[str, Any]) -> None:
        self.fisher, self._classes_added = stored["fisher"], stored["classes_added"]


def _scaled_to_unit(blocks: Iterable[Tensor]) -> Tensor:
    return torch.cat([(one - one.min()) / (one.max() - one.min() + 1e-8) for one in blocks])
