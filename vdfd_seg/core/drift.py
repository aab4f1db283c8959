"""The first-order change of the old tasks' outputs, from filter sums and the stored factors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .memory import TaskMemory
from .parameters import SharedParameter


class Drift:
    """Computes d = Ĝᵀρ(w) − o for all tasks at once, without forming Ĝ.

    From the filter sums on it works in float64, because d is a small difference of large sums.
    Where a classifier has grown, earlier tasks have fewer outputs and rows, and are padded with
    zeros. In the subscripts, m is a matrix, n its rows, t and s tasks, r and q ranks, and c and d
    outputs.
    """

    def __init__(
        self, memories: Sequence[TaskMemory], parameters: Mapping[str, SharedParameter]
    ) -> None:
        shapes = {name: shared.shape for name, shared in parameters.items()}
        for memory in memories:
            _check_fit(memory, shapes)
        device = next(iter(parameters.values())).value.device
        lefts, rights = defaultdict(list), defaultdict(list)
        rank, outputs = (max(memory.right.shape[dim] for memory in memories) for dim in (1, 2))
        for memory in memories:
            for name, left, right in memory.factors():
                lefts[name].append(_padded(left, shapes[name][1], rank))
                rights[name].append(_padded(right, rank, outputs))

        def stack(factors: Mapping[str, list[Tensor]], names: list[str], task_dim: int) -> Tensor:
            stacked = torch.cat([torch.stack(factors[name], task_dim) for name in names])
            return stacked.to(device, torch.float64)

        # Matrices of one height share a batched product: ResNet-101 needs 7, not 330.
        by_height = defaultdict(list)
        for name, (_, rows) in shapes.items():
            by_height[rows].append(name)
        groups = list(by_height.values())
        self._groups = [[parameters[name] for name in names] for names in groups]
        self._lefts = [stack(lefts, names, task_dim=2) for names in groups]  # mntr
        self._right = torch.cat([stack(rights, names, task_dim=1) for names in groups])  # mtrc
        self._offsets = pad_sequence([m.offset for m in memories], batch_first=True).to(device)

    def __call__(self) -> Tensor:
        """The drift at the present weights: (tasks, outputs)."""
        projections = []
        for group, left in zip(self._groups, self._lefts, strict=True):
            summaries = torch.cat([shared.summarise(shared.value) for shared in group])
            projections.append(torch.einsum("mn,mntr->mtr", summaries.double(), left))
        return torch.einsum("mtr,mtrc->tc", torch.cat(projections), self._right) - self._offsets

    def stiffness(self) -> Tensor:
        """K = JJᵀ, with J the Jacobian of the flattened drift with respect to the weights."""
        fan_ins = self._right.new_tensor(
            [s.fan_in for group in self._groups for s in group for _ in range(s.shape[0])]
        )
        rows = []
        for task in range(len(self._offsets)):  # One at a time keeps the intermediates small.
            overlaps = torch.cat(
                [torch.einsum("mnr,mnsq->mrsq", left[:, :, task], left) for left in self._lefts]
            )
            weighted = self._right[:, task] * fan_ins[:, None, None]
            others = torch.einsum("mrsq,msqd->mrsd", overlaps, self._right)
            rows.append(torch.einsum("mrc,mrsd->csd", weighted, others).flatten(1))
        return torch.cat(rows)


def _check_fit(memory: TaskMemory, shapes: Mapping[str, tuple[int, int]]) -> None:
    for name in sorted(memory.shapes.keys() | shapes.keys()):
        then, now = memory.shapes.get(name, (0, 0)), shapes.get(name, (0, 0))
        # Only a classifier, with its row for each output, may have grown.
        has_grown = then == (now[0], len(memory.offset)) and now[1] > then[1]
        if then != now and not has_grown:
            raise ValueError(f"the memory does not fit the network at {name}")


def _padded(matrices: Tensor, rows: int, columns: int) -> Tensor:
    return F.pad(matrices, (0, columns - matrices.shape[2], 0, rows - matrices.shape[1]))
