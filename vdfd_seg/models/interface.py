"""What a continual-learning method sees of the model, and what it may do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from mmengine.hooks import Hook
from torch import Tensor, nn
from torch.optim import Optimizer

from ..core import upsampling
from ..scenarios import Task
from .pixel_classes import MOST_LOGITS
from .pixel_losses import unbiased_cross_entropy

if TYPE_CHECKING:
    from .continual import ContinualModel


@dataclass(frozen=True, kw_only=True)
class ForwardRecord:
    """One forward pass. Logits are in float32; features keep the network's precision."""

    inputs: Tensor
    labels: Tensor
    encoded: Sequence[Tensor]  # what the heads are given
    logits: Tensor  # before upsampling
    features: Mapping[str, Tensor]  # by tap
    task: Task
    align_corners: bool = False
    # The settings of the head's cross-entropy, which `unbiased_cross_entropy` applies.
    loss_weight: float = 1.0
    label_weights: Tensor | None = None  # indexed by label
    observe_teacher: "Callable[[ForwardRecord], ForwardRecord] | None" = None

    @cached_property
    def full_logits(self) -> Tensor:
        """The logits at the size of the labels."""
        return self._upsampled(self.logits)

    def pixel_mean(self, term: Callable[..., Tensor], *others: "ForwardRecord") -> Tensor:
        """`term(full_logits, labels, *others' full_logits)`, which must be a mean over images.

        A large batch is taken and differentiated in parts, so that its full logits are not kept.
        """
        step = max(MOST_LOGITS // (self.logits.shape[1] * self.labels[0].numel()), 1)
        if step >= len(self.labels) or not self.logits.requires_grad:
            return term(self.full_logits, self.labels, *(one.full_logits for one in others))
        values, gradients = [], []
        whole = [self.logits.detach(), self.labels, *(one.logits for one in others)]
        for logits, labels, *theirs in zip(*(one.split(step) for one in whole), strict=True):
            logits, share = logits.detach().requires_grad_(), len(labels) / len(self.labels)
            value = share * term(self._upsampled(logits), labels, *map(self._upsampled, theirs))
            gradients += torch.autograd.grad(value, logits)
            values.append(value.detach())
        linear = (self.logits * torch.cat(gradients)).sum()
        return torch.stack(values).sum() + (linear - linear.detach())

    def unbiased_cross_entropy(self) -> Tensor:
        """A pixel that the task's masks leave open may show any old class."""
        term = partial(
            unbiased_cross_entropy,
            old_classes=self.task.old_classes,
            unlabelled=self.task.unlabelled,
            label_weights=self.label_weights,
        )
        return self.loss_weight * self.pixel_mean(term)

    def _upsampled(self, logits: Tensor) -> Tensor:
        if self.labels.ndim == 1:
            return logits
        # As products its gradient is several times cheaper, and on a GPU deterministic.
        down, across = upsampling(logits, self.labels.shape[1:], self.align_corners)
        return down.T @ logits.contiguous() @ across

    @cached_property
    def teacher(self) -> "ForwardRecord":
        """The same batch through the last task's network, once for all losses that ask."""
        if self.observe_teacher is None:
            raise AttributeError("there is a teacher only where a loss sets needs_teacher")
        return self.observe_teacher(self)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One round of a task's training, with a new optimizer and schedule."""

    name: str = ""
    epochs: float = 1  # as shares of the task's
    lr: float = 1
    replay: tuple[Tensor, Tensor] | None = None  # stored images and labels, mixed into the task's
    is_last: bool = True  # MethodHooks run in this stage only.


class MethodHook(Hook):
    """Passes over a task's data for `losses`: those that name its class in `needs_hook`."""

    losses: list[Any]


class ContinualLoss(nn.Module):
    """What a method adds to plain training. The engine drives it like this:

    loss.adapt_network(model)               # before a checkpoint's weights are loaded
    loss.load_memory(stored)                # when resuming
    for task in tasks:
        loss.begin_task(model, task)        # the teacher is taken, and the classifier has grown
        for stage in loss.stages(model):    # most methods have one
            loss.join_optimizer(optimizer)
            hook.before_train(runner)       # in the last stage
            for batch in task:
                terms = loss(record)        # from task 2 on, so that methods can share task 1
            hook.after_train(runner)
        loss.end_task()
        stored = loss.memory()
    """

    taps: Sequence[str] = ()  # the features to record
    scoring_taps: Sequence[str] = ()  # those for `class_scores`, which training does not record
    replaces_task_loss: bool = False  # if set, the head's own loss is left out
    # Set this if the replacement is record.unbiased_cross_entropy(), which applies the head's
    # class_weight, loss_weight and avg_non_ignore. Otherwise these settings are rejected.
    applies_head_weights: ClassVar[bool] = False
    works_on: ClassVar[type[nn.Module]] = nn.Module  # the kind of model
    joins_first_task: ClassVar[bool] = False  # if set, the method has a first task of its own
    needs_teacher: ClassVar[bool] = False
    needs_hook: ClassVar[type[MethodHook] | None] = None

    def adapt_network(self, model: "ContinualModel") -> None:
        """Add or replace layers, once and for all tasks."""

    def fold_network(self, model: "ContinualModel") -> None:
        """Give the network its config's layers back, for an export that predicts the same."""

    def begin_task(self, model: "ContinualModel", task: Task) -> None:
        """Make parameters, or change and freeze the network's."""

    def stages(self, model: "ContinualModel") -> Iterator[Stage] | None:
        """Yield the rounds in which the present task is trained, and prepare each before."""
        return None

    def join_optimizer(self, optimizer: Optimizer) -> None:
        """Add this loss's own parameters. The network's are in already."""
        if parameters := list(self.parameters()):
            optimizer.add_param_group({"params": parameters})

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        """Named terms. As in mmengine, those with "loss" in their name are minimised."""
        raise NotImplementedError

    def class_scores(self, record: ForwardRecord) -> Tensor:
        """What a classifier predicts from, once a task has ended."""
        return record.logits

    def end_task(self) -> None:
        """Let go of whatever only this task needed."""

    def memory(self) -> Any:
        """What the checkpoint keeps for later tasks: tensors and plain data."""
        return None

    def stored_images(self) -> int:
        """How many training images `memory` holds."""
        return 0

    def load_memory(self, stored: Any) -> None:
        """Take back what `memory` returned."""
