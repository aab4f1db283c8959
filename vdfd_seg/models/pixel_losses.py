"""Cross-entropies over pixels. Each is a mean over all of them, void ones included."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..scenarios import VOID


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if torch.are_deterministic_algorithms_enabled():  # CUDA's fused reduction is not.
        return F.cross_entropy(logits, labels, ignore_index=VOID, reduction="none").mean()
    return F.cross_entropy(logits, labels, ignore_index=VOID, reduction="sum") / labels.numel()


def unbiased_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    old_classes: int,
    unlabelled: int | None = None,
    label_weights: Tensor | None = None,
) -> Tensor:
    """A pixel with the label `unlabelled`, or else any old one, may show any old class."""
    old, new = logits.tensor_split([old_classes], dim=1)
    any_old = old.logsumexp(dim=1, keepdim=True)
    labels = labels[:, None]
    is_open = labels < old_classes if unlabelled is None else labels == unlabelled
    named = logits.gather(1, labels.clamp(max=logits.shape[1] - 1))
    total = torch.cat([any_old, new], dim=1).logsumexp(dim=1, keepdim=True)
    weights = labels != VOID if label_weights is None else label_weights[labels]
    return ((total - any_old.where(is_open, named)) * weights).mean()
