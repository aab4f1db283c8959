"""Terms that several methods share, in the arithmetic of their authors' code.

Each is a mean over all pixels, void ones included. Logits have the old classes first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError
from ..models import ForwardRecord
from ..scenarios import BACKGROUND, UNNAMED, VOID, Task

# The shortest task of the published recipes: VOC's sheep, 30 epochs of 12 batches.
SHORT_TASK_ITERATION_LIMIT = 360
MAX_BACKGROUND_MARGIN = 3.0  # in logits


def pixel_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Per pixel, and 0 where the label is void."""
    return F.cross_entropy(logits, labels, ignore_index=VOID, reduction="none")


def distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Among the old classes alone. It is divided by their number, which the weights allow for."""
    old = logits[:, : teacher_logits.shape[1]]
    return -(teacher_logits.softmax(dim=1) * old.log_softmax(dim=1)).mean()


def unbiased_distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """What the teacher takes for background may show any new class."""
    background, old, new = logits.tensor_split([1, teacher_logits.shape[1]], dim=1)
    unknown = torch.cat([background, new], dim=1).logsumexp(dim=1, keepdim=True)
    return distillation(torch.cat([unknown, old], dim=1), teacher_logits)


def teachers_mean(record: ForwardRecord, term: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`term(logits, teacher_logits)` at the size of the labels."""
    return record.pixel_mean(lambda logits, _, theirs: term(logits, theirs), record.teacher)


@torch.no_grad()
def start_from_background(
    classifier: nn.Conv2d, task: Task, iteration_count: float = math.inf, *, bias: bool = True
) -> None:
    """New classes copy the background's row, and with `bias` share out its probability.

    The published shares are equal. A short task ends with its new class still near that tie, and
    the next task's split then puts the background below that class on every pixel. So where
    `iteration_count` is below SHORT_TASK_ITERATION_LIMIT, the new logits start a margin below the
    background's, regardless of `bias`. An extension gets none: its masks may label the old classes,
    and the margin then costs them accuracy.
    """
    if task.unlabelled == UNNAMED:
        raise UserError(
            "This method learns new classes out of a background class. Mark what is not labelled "
            "as class 0 and pass --unlabelled 0, or use VDFD."
        )
    classifier.weight[task.old_classes :] = classifier.weight[BACKGROUND]
    shortness = max(1 - iteration_count / SHORT_TASK_ITERATION_LIMIT, 0)
    margin = MAX_BACKGROUND_MARGIN * shortness if task.unlabelled is None else 0
    if (bias or margin > 0) and classifier.bias is not None:
        classifier.bias[BACKGROUND] -= math.log(task.new_classes * math.exp(-margin) + 1)
        classifier.bias[task.old_classes :] = classifier.bias[BACKGROUND] - margin


@torch.no_grad()
def start_from_the_mean(classifier: nn.Conv2d, task: Task) -> None:
    """Without a background, new classes start as likely as an average old one."""
    for value in classifier.parameters():
        value[task.old_classes :] = value[: task.old_classes].mean(dim=0)


def squared_gaps(record: ForwardRecord, taps: Sequence[str]) -> list[Tensor]:
    """The student's squared map less the teacher's, for each tap and then for the logits.

    PLOP and RCIL pool both maps linearly and subtract, so pooling this gap does half the work.
    """
    teacher = record.teacher
    background, old, new = record.logits.tensor_split([1, teacher.logits.shape[1]], dim=1)
    logits = torch.cat([background + new.sum(dim=1, keepdim=True), old], dim=1)
    pairs = [(record.features[tap], teacher.features[tap]) for tap in taps]
    return [_SquaredGap.apply(*pair) for pair in [*pairs, (logits, teacher.logits)]]


class _SquaredGap(torch.autograd.Function):
    """In float32 at least, with one new map each way where autograd would make four."""

    @staticmethod
    def forward(context: Any, student: Tensor, teacher: Tensor) -> Tensor:
        context.save_for_backward(student)
        gap = student.to(torch.promote_types(student.dtype, torch.float32), copy=True)
        return gap.square_().addcmul_(teacher, teacher, value=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (student,) = context.saved_tensors
        return (student * gradient).mul_(2), None


def weighted_mean(distances: Sequence[Tensor], weights: Sequence[float], task: Task) -> Tensor:
    """Over the maps, and scaled up where a task's new classes are few among many."""
    scale = math.sqrt(len(task.classes) / task.new_classes) if task.new_classes else 1
    weighted = [weight * one for weight, one in zip(weights, distances, strict=True)]
    return scale * torch.stack(weighted).mean()


def mean_norm(maps: Tensor) -> Tensor:
    """Each image's Euclidean norm, averaged over the batch."""
    return torch.linalg.vector_norm(maps, dim=tuple(range(1, maps.ndim))).mean()


def checked_weight(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number from 0, not {value!r}")
    return value
