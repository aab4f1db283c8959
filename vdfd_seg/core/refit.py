"""Linear classifiers for all classes, from their Gaussians alone. A row ends in its bias."""

import torch
from torch import Tensor

from .moments import ClassMoments, mean_variance, with_one

LEAST_POINTS = 256
STEPS = 30


def discriminant(moments: ClassMoments, shrinkage: float) -> Tensor:
    """Linear discriminant analysis on a pooled covariance, with all classes equally likely."""
    (covariance,), means = moments.covariances, moments.means
    floor = (shrinkage * covariance.diag().mean()).clamp(min=1e-12)
    weights = torch.linalg.solve(covariance + floor * torch.eye(len(covariance)).to(means), means.T)
    biases = (-0.5 * (weights.T * means).sum(dim=1)).where(moments.counts > 0, -torch.inf)
    return torch.cat([weights.T, biases[:, None]], dim=1).float()


def points_of(moments: ClassMoments) -> Tensor:
    """(classes, points, F), with exactly each class's mean and covariance.

    Independent draws would miss both, and the fit would learn their errors.
    """
    means, width = moments.means, moments.means.shape[1]
    count, generator = max(width, LEAST_POINTS), torch.Generator().manual_seed(0)
    half = torch.linalg.qr(torch.randn(count, width, generator=generator)).Q * count**0.5
    variances, axes = torch.linalg.eigh(moments.covariances)
    roots = (axes * variances.clamp(min=0).sqrt()[:, None]) @ axes.mT  # whatever the axes' signs
    return means.float()[:, None] + torch.cat([half, -half]).to(means.device) @ roots.float()


def refitted(rows: Tensor, moments: ClassMoments, *, balance: float, hold: float) -> Tensor:
    """Minimise the cross-entropy on the Gaussians, near the present `rows`.

    A class weighs as its count to the power 1 - `balance`. The squared change of the weights
    costs `hold` / 2 times a feature's variance. A class that has not been seen keeps its row, and
    takes no part: as a rival that is never right, it would be trained away.
    """
    seen = moments.counts.nonzero().flatten()
    if len(seen) < 2:
        return rows
    points = with_one(points_of(moments)[seen])
    shares = moments.counts[seen].pow(1 - balance).float()
    shares = shares / shares.sum()
    second = (points.mT @ points * shares[:, None, None]).sum(dim=0).double() / points.shape[1]
    stiffness = (hold * mean_variance(second)).clamp(min=1e-12)
    # On whitened features a few steps are enough. A softmax's curvature is about a tenth.
    spreads, axes = torch.linalg.eigh(second)
    whitening = (axes * (spreads.clamp(min=0) + 10 * stiffness).rsqrt()).float()
    present = rows[seen]
    change = torch.zeros_like(present, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=STEPS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        step = change @ whitening.T
        own = (points @ (present + step).T).log_softmax(dim=2).diagonal(dim1=0, dim2=2)
        value = stiffness / 2 * step[:, :-1].square().sum() - own.mean(dim=0) @ shares
        value.backward()
        return value.detach()

    optimizer.step(objective)
    return rows.index_add(0, seen, change.detach() @ whitening.T)
