"""The VDFD loss: a Gaussian bound on the information kept about the old tasks' outputs."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from .drift import Drift
from .graph import PrecisionGCN
from .memory import TaskMemory
from .parameters import SharedParameter

EPSILON = 1e-3
LARGEST_FRESH_SYSTEM = 512  # unknowns: old tasks times outputs


class Distillation(nn.Module):
    """λ·dᵀP(I + 2ληKP)⁻¹d − λ·Σ log det(P + εI), for one task's training.

    `weight` is λ. Until `use_envelope` is called η is 0, which is the paper's loss. The module's
    parameters are the GCN's. Make it once the network is on its device.
    """

    nodes: Tensor
    is_output: Tensor

    def __init__(
        self,
        memories: Sequence[TaskMemory],
        parameters: Mapping[str, SharedParameter],
        gcn: PrecisionGCN,
        *,
        weight: float,
    ) -> None:
        super().__init__()
        self.gcn = gcn
        self.weight = weight
        self.drift = Drift(memories, parameters)
        # A task with fewer outputs is padded with zero nodes, which have no edges.
        nodes = pad_sequence([memory.nodes for memory in memories], batch_first=True)
        outputs = torch.tensor([len(memory.nodes) for memory in memories])
        is_output = torch.arange(nodes.shape[1]) < outputs[:, None]
        self.register_buffer("nodes", nodes, persistent=False)
        self.register_buffer("is_output", is_output, persistent=False)
        self._scaled_stiffness: Tensor | None = None
        self._held: Tensor | None = None  # the P of the last factorisation
        self._calls = 0
        self.to(next(iter(parameters.values())).value.device)

    def use_envelope(self, step_size: float, interval: int | None = None) -> None:
        """Keep the curvature below 1/η, so that SGD at the rate η is stable for any λ.

        The system is factorised with the present P every `interval` calls. By default that is every
        call while it is small, and else as often as keeps the cost per call the same.
        """
        stiffness = self.drift.stiffness()
        self._scaled_stiffness = 2 * self.weight * step_size * stiffness
        self._interval = interval or math.ceil((len(stiffness) / LARGEST_FRESH_SYSTEM) ** 3)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The loss's two terms: that of the drift, and that of the determinants."""
        with torch.autocast(self.nodes.device.type, enabled=False):
            drift = self.drift()
            precision = self.gcn(self.nodes) * (self.is_output[:, None] & self.is_output[..., None])
            if self._scaled_stiffness is None:
                quadratic = _product(drift, precision, drift)
            else:
                quadratic = self._envelope(drift, precision)
            # A 1 on the diagonal keeps the padding out of the determinant.
            ridge = torch.ones_like(drift).masked_fill(self.is_output, EPSILON).diag_embed()
            log_det = torch.linalg.slogdet(precision + ridge).logabsdet.sum()
        return self.weight * quadratic, -self.weight * log_det

    def get_extra_state(self) -> tuple[int, Tensor | None]:
        return self._calls, self._held

    def set_extra_state(self, state: tuple[int, Tensor | None]) -> None:
        self._calls, held = state
        if held is not None:
            self._factorise(held.to(self.nodes.device))

    def _envelope(self, drift: Tensor, precision: Tensor) -> Tensor:
        if self._calls % self._interval == 0:
            self._factorise(precision.detach())
        self._calls += 1
        # z = (I + 2ληKP)⁻¹d is the drift that an implicit gradient step would leave.
        damped = torch.linalg.lu_solve(*self._factors, drift.reshape(-1, 1)).view_as(drift)
        # The gradient with respect to P is zzᵀ, so none has to pass through the factorisation.
        through_p = _product(damped.detach(), precision - precision.detach(), damped.detach())
        return _product(drift, self._held, damped) + through_p

    def _factorise(self, precision: Tensor) -> None:
        assert self._scaled_stiffness is not None
        stiffness = self._scaled_stiffness.unflatten(1, precision.shape[:2])
        system = torch.einsum("itc,tcd->itd", stiffness, precision).flatten(1)
        system.diagonal().add_(1)
        # KP has no negative eigenvalue, so there is no failure for a GPU to wait and report.
        self._held, self._factors = precision, torch.linalg.lu_factor_ex(system)[:2]


def _product(left: Tensor, matrices: Tensor | None, right: Tensor) -> Tensor:
    return torch.einsum("tc,tcd,td->", left, matrices, right)
