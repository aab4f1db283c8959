"""What is kept of a finished task: the leading singular triplets of its mean gradients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .parameters import SharedParameter


@dataclass(frozen=True, kw_only=True)
class TaskMemory:
    """Tensors and plain data only: store `vars(memory)`, and restore `TaskMemory(**stored)`."""

    shapes: dict[str, tuple[int, int]]  # (matrices, rows) of each parameter, in stored order
    left: Tensor  # (all rows, rank): left singular vectors
    right: Tensor  # (all matrices, rank, outputs): singular values times right vectors
    offset: Tensor  # (outputs,): Ĝᵀρ(w*), in float64
    nodes: Tensor  # (outputs, features): unit vectors

    @property
    def nbytes(self) -> int:
        return self.left.nbytes + self.right.nbytes + self.offset.nbytes + self.nodes.nbytes

    def factors(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each parameter's name and the two factors whose product is its Ĝ."""
        lefts = self.left.split([matrices * rows for matrices, rows in self.shapes.values()])
        rights = self.right.split([matrices for matrices, _ in self.shapes.values()])
        for (name, shape), left, right in zip(self.shapes.items(), lefts, rights, strict=True):
            yield name, left.unflatten(0, shape), right


@torch.no_grad()
def compress(
    gradients: Mapping[str, Tensor],
    parameters: Mapping[str, SharedParameter],
    *,
    nodes: Tensor,
    rank: int = 1,
) -> TaskMemory:
    """Keep the top `rank` triplets of `GradientPass.mean()`, anchored at the present weights."""
    if rank < 1:
        raise ValueError(f"rank must be at least 1, not {rank}")
    lefts, rights, offsets = [], [], []
    for name, gradient in gradients.items():
        if not gradient.isfinite().all():
            raise FloatingPointError(f"the mean gradient of {name} is not finite")
        left, right = _truncated_factors(gradient.cpu(), rank)
        shared = parameters[name]
        summary = shared.summarise(shared.value).cpu().double()
        # The offset comes from the factors as they are stored, so that the drift starts at zero.
        offsets.append(torch.einsum("mn,mnr,mrc->c", summary, left.double(), right.double()))
        lefts.append(left.flatten(end_dim=1))
        rights.append(right)
    return TaskMemory(
        shapes={name: parameters[name].shape for name in gradients},
        left=torch.cat(lefts),
        right=torch.cat(rights),
        offset=torch.stack(offsets).sum(dim=0),
        nodes=F.normalize(nodes.cpu(), dim=1),
    )


def _truncated_factors(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    left, right = left[..., :rank], (values[..., None] * right)[:, :rank]
    # A matrix with few rows has fewer triplets than the others.
    missing = min(rank, matrices.shape[2]) - left.shape[2]
    left, right = F.pad(left, (0, missing)), F.pad(right, (0, 0, 0, missing))
    return left.to(matrices.dtype), right.to(matrices.dtype)
