"""Each class's features as a Gaussian, kept as sums so that tasks and processes simply add up.

A feature has a 1 appended, which makes its sum end in a count and an affine map a matrix.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


def with_one(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1)


def mean_variance(second_moments: Tensor) -> Tensor:
    """Of the features, from the mean of xxᵀ, where x ends in its 1."""
    return (second_moments.diag() - second_moments[-1].square())[:-1].mean()


@dataclass(frozen=True)
class ClassMoments:
    sums: Tensor  # (classes, F + 1)
    products: Tensor  # (classes, F + 1, F + 1), or a single matrix for all classes together

    @classmethod
    def zeros(cls, classes: int, like: Tensor, *, pooled: bool) -> "ClassMoments":
        """For features of the width, and on the device, of the rows `like`."""
        width = like.shape[1] + 1
        shapes = (classes, width), (1 if pooled else classes, width, width)
        return cls(*(like.new_zeros(shape, dtype=torch.float64) for shape in shapes))

    @property
    def counts(self) -> Tensor:
        return self.sums[:, -1]

    @property
    def means(self) -> Tensor:
        """Zero for a class that has not been seen."""
        return (self.sums[:, :-1] / self.counts[:, None]).nan_to_num()

    @property
    def covariances(self) -> Tensor:
        """About the classes' own means, also where they are pooled."""
        means, sums = self.means, self.sums[:, :-1]
        between = means.T @ sums if len(self.products) == 1 else means[..., None] * sums[:, None]
        return ((self.products[:, :-1, :-1] - between) / self.products[:, -1:, -1:]).nan_to_num()

    def count_in(self, label: int, features: Tensor, weights: Tensor) -> None:
        """Add rows of `features` to a class, in place."""
        rows = with_one(features.float())
        weighted = rows * weights[:, None]
        self.sums[label] += weighted.sum(dim=0)
        self.products[label % len(self.products)] += weighted.T @ rows

    def plus(self, earlier: "ClassMoments") -> "ClassMoments":
        """`earlier` may know fewer classes."""
        total = ClassMoments(self.sums.clone(), self.products.clone())
        total.sums[: len(earlier.sums)] += earlier.sums.to(self.sums)
        total.products[: len(earlier.products)] += earlier.products.to(self.sums)
        return total

    def moved(self, pairs: Tensor, ridge: float) -> "ClassMoments":
        """As the features have drifted, where `pairs` is the sum of `paired_products`.

        The drift is regressed on the features, and what stays unexplained widens every Gaussian.
        `ridge`, in units of a feature's variance, leaves alone what the pairs hardly show.
        """
        width = self.sums.shape[1]
        pairs = pairs / pairs[width - 1, width - 1]
        inputs, cross = pairs[:width, :width], pairs[:width, width:]
        identity = torch.eye(width).to(pairs)
        penalty = identity * (ridge * mean_variance(inputs)).clamp(min=1e-12)
        penalty[-1, -1] = 0  # A shift of all features is taken as it is.
        slopes = torch.linalg.solve(inputs + penalty, cross)
        errors = torch.cat([-slopes, identity[:-1, :-1]])
        unexplained = F.pad(errors.T @ pairs @ errors, (0, 1, 0, 1))
        drift, products = identity + F.pad(slopes, (0, 1)), self.products.to(pairs)
        return ClassMoments(
            self.sums.to(pairs) @ drift,
            drift.T @ products @ drift + products[:, -1:, -1:] * unexplained,
        )

    def packed(self) -> dict[str, Tensor]:
        """In single precision, and one triangle of each matrix."""
        rows, columns = torch.triu_indices(*self.products.shape[1:])
        triangles = self.products.cpu()[:, rows, columns]
        return dict(sums=self.sums.cpu().float(), triangles=triangles.float())

    @classmethod
    def unpacked(cls, sums: Tensor, triangles: Tensor) -> "ClassMoments":
        width = sums.shape[1]
        rows, columns = torch.triu_indices(width, width)
        products = triangles.new_zeros(len(triangles), width, width)
        products[:, rows, columns] = products[:, columns, rows] = triangles
        return cls(sums.double(), products.double())


def paired_products(before: Tensor, after: Tensor) -> Tensor:
    """All that a regression needs of the same inputs' features at two times."""
    rows = torch.cat([with_one(before.float()), after.float() - before.float()], dim=1)
    return (rows.T @ rows).double()
