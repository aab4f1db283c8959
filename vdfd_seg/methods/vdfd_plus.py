"""VDFD+: a Gaussian of each class's features follows their drift, and the classifier is refitted.

It adds nothing to an iteration. docs/vdfd-plus.md has the formulas, and the ideas' sources.
"""

from collections.abc import Sequence

import torch
from mmengine.dist import broadcast
from mmengine.runner import Runner
from mmseg.registry import HOOKS, MODELS
from torch import Tensor, nn

from ..core import ClassMoments, discriminant, paired_products, refitted, with_one
from ..errors import UserError
from ..models import (
    ContinualClassifier,
    ContinualLoss,
    ContinualModel,
    ContinualSegmentor,
    ForwardRecord,
    MethodHook,
)
from ..models.taps import Tap
from ..scenarios import UNNAMED, Task
from .feature_pass import FeaturePass, mean_features
from .passes import summed
from .terms import checked_weight, start_from_background, start_from_the_mean


class ClassGaussians(ContinualLoss):
    """`ridge` damps the regression of the drift. With None the Gaussians stay where they were."""

    def __init__(self, ridge: float | None) -> None:
        super().__init__()
        self.ridge = None if ridge is None else checked_weight("ridge", ridge)
        self._memory: dict[str, Tensor] = {}

    def add_task(self, model: ContinualModel, moments: ClassMoments, pairs: Tensor | None) -> None:
        """`pairs` show how the features have drifted in this task, unless it is the first."""
        if pairs is not None:
            earlier = ClassMoments.unpacked(**self._memory)
            moments = moments.plus(
                earlier if self.ridge is None else earlier.moved(pairs, self.ridge)
            )
        self.load_memory(moments.packed())

    def memory(self) -> dict[str, Tensor]:
        return self._memory

    def load_memory(self, stored: dict[str, Tensor]) -> None:
        self._memory = stored


@HOOKS.register_module()
class ClassMomentsHook(MethodHook):
    """Passes over a task's images before and after it is learned, in the same views.

    The features from before are held until the task ends, and are never saved.
    """

    losses: list[ClassGaussians]

    def before_train(self, runner: Runner) -> None:
        if len(self.losses) > 1:
            raise UserError("Two continual losses keep class Gaussians. Remove one.")
        self._pass = FeaturePass(runner, self.losses[0].scoring_taps)
        is_later = runner.model.task.number > 1
        self._before = self._pass.probe("opening pass") if is_later else None

    def after_train(self, runner: Runner) -> None:
        after, moments = self._pass.probe_and_sum("closing pass")
        pairs = None if self._before is None else summed(paired_products(self._before, after))
        del self._pass, self._before
        self.losses[0].add_task(runner.model, moments, pairs)


@MODELS.register_module()
class RefittedClassifier(ClassGaussians):
    """Fits a segmentor's classifier to all classes' Gaussians, after every task but the first.

    `balance` is 0 for classes that weigh as their pixels, and 1 for all alike. `hold` keeps the
    weights near the trained ones.
    """

    works_on = ContinualSegmentor
    needs_hook = ClassMomentsHook
    applies_head_weights = True

    def __init__(
        self, *, ridge: float | None = 0.3, balance: float = 0.5, hold: float = 0.02
    ) -> None:
        super().__init__(ridge)
        if checked_weight("balance", balance) > 1:
            raise ValueError(f"balance must be from 0 to 1, not {balance!r}")
        self.balance, self.hold = balance, checked_weight("hold", hold)

    def begin_task(self, model: ContinualModel, task: Task) -> None:
        self.replaces_task_loss = task.adds_classes
        if task.adds_classes:
            # A short task needs no margin here, since the refit sets every row and bias.
            start = start_from_the_mean if task.unlabelled == UNNAMED else start_from_background
            start(model.classifier, task)

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        return {"loss_ce": record.unbiased_cross_entropy()} if self.replaces_task_loss else {}

    def add_task(self, model: ContinualModel, moments: ClassMoments, pairs: Tensor | None) -> None:
        super().add_task(model, moments, pairs)
        if model.task.number > 1:  # The first task stays the one that all methods share.
            kept = {name: value.to(model.device) for name, value in self.memory().items()}
            self._refit(model.classifier, ClassMoments.unpacked(**kept))

    @torch.no_grad()
    def _refit(self, classifier: nn.Conv2d, moments: ClassMoments) -> None:
        assert classifier.bias is not None
        rows = torch.cat([classifier.weight.flatten(1), classifier.bias[:, None]], dim=1)
        rows = refitted(rows, moments, balance=self.balance, hold=self.hold)
        broadcast(rows)  # The processes must not differ even by rounding.
        classifier.weight.copy_(rows[:, :-1, None, None])
        classifier.bias.copy_(rows[:, -1])


@MODELS.register_module()
class GaussianDiscriminant(ClassGaussians):
    """An image classifier predicts the likeliest class, under one covariance for all.

    `shrinkage`, in units of a feature's variance, is added to that covariance's diagonal. The
    features are the means of the backbone's `layers`, and the head's input.
    """

    works_on = ContinualClassifier
    needs_hook = ClassMomentsHook

    def __init__(
        self,
        *,
        layers: Sequence[str] = (),
        ridge: float | None = 0.01,
        shrinkage: float = 0.01,
    ) -> None:
        super().__init__(ridge)
        if not isinstance(layers, list | tuple):
            raise TypeError(f"layers must be a list of names, such as [layer3], not {layers!r}")
        self._paths = sorted({f"backbone.{layer}" for layer in layers})
        self.scoring_taps = [*self._paths, "pooled"]
        self.shrinkage = checked_weight("shrinkage", shrinkage)
        self._rows: Tensor | None = None

    def adapt_network(self, model: ContinualModel) -> None:
        for path in self._paths:
            model.taps[path] = Tap(module=path)
            try:
                model.taps[path].find(model)
            except (AttributeError, IndexError) as error:
                raise ValueError(f"layers names {path}, which the network lacks") from error

    def forward(self, record: ForwardRecord) -> dict[str, Tensor]:
        return {}

    def load_memory(self, stored: dict[str, Tensor]) -> None:
        super().load_memory(stored)
        self._rows = discriminant(ClassMoments.unpacked(**stored), self.shrinkage)

    def class_scores(self, record: ForwardRecord) -> Tensor:
        if self._rows is None:
            return record.logits
        features = with_one(mean_features(record, self.scoring_taps))
        if features.shape[1] != self._rows.shape[1]:
            raise UserError(
                "The checkpoint's Gaussians are not of the config's `layers`. "
                "Give the config that it was trained with."
            )
        return features @ self._rows.to(features.device).T
