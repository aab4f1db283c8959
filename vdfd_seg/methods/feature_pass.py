"""A pass over the present task for the features that are classified: by class, and as probes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from mmengine.runner import Runner
from torch import Tensor

from ..core import ClassMoments, PixelSums
from ..datasets import draws
from ..errors import DivergenceError, UserError
from ..models import ContinualClassifier, ContinualModel, ForwardRecord
from .outputs import pixel_classes
from .passes import batches_of, own_share, summed

LEAST_VIEWS = 64  # A task with fewer images shows them several times.
# The drift is measured on this many views, and in a segmentor on at most this many cells of each.
PROBED_IMAGES, PROBED_MAPS, PROBED_CELLS = 8192, 256, 256

ByClass = Iterator[tuple[int, Tensor, Tensor]]  # a label, features, and the weight of each
Reader = Callable[[ContinualModel, Tensor, Tensor], tuple[Tensor, ByClass]]


def mean_features(record: ForwardRecord, taps: Sequence[str]) -> Tensor:
    """Each tap's mean over the image, side by side: (images, F)."""
    for tap in taps:
        if (axes := record.features[tap].ndim) not in (2, 4):
            raise UserError(f"{tap} has {axes} axes. Name a layer that gives a map of channels.")
    maps = (record.features[tap].unsqueeze(-1).flatten(2) for tap in taps)
    return torch.cat([one.mean(dim=2, dtype=torch.float32) for one in maps], dim=1)


class FeaturePass:
    """Of a segmentor's `decoder`, or of an image classifier's `taps`.

    The probes are this process's, (n, F), and match row for row between a task's passes.
    """

    @torch.no_grad()
    def __init__(self, runner: Runner, taps: Sequence[str]) -> None:
        self._runner, self._model = runner, runner.model.eval()
        self._is_classifier = isinstance(self._model, ContinualClassifier)
        self._read: Reader = partial(_of_images, taps) if self._is_classifier else _of_pixels
        self._no_probes = self._model.classifier.weight.flatten(1)[:0]
        if self._is_classifier:  # One image tries the taps, and gives F to a process with no batch.
            batch = runner.train_dataloader.dataset.__getitems__([0])
            data = self._model.data_preprocessor(batch, training=True)
            sample, _ = self._read(self._model, data["inputs"], data["data_samples"])
            self._no_probes = sample.flatten(0, 1)[:0]

    def probe(self, shown_as: str) -> Tensor:
        return self._walk(shown_as, None)

    def probe_and_sum(self, shown_as: str) -> tuple[Tensor, ClassMoments]:
        """Also the moments of all the task's images, over all processes."""
        task = self._model.task
        moments = ClassMoments.zeros(len(task.classes), self._no_probes, pooled=self._is_classifier)
        probes = self._walk(shown_as, moments)
        summed(moments.sums)
        if not summed(moments.products).isfinite().all():
            raise DivergenceError(f"After task {task.number}, the features are not finite")
        return probes, moments

    @torch.no_grad()
    def _walk(self, shown_as: str, moments: ClassMoments | None) -> Tensor:
        runner, model = self._runner, self._model.eval()
        images, size = len(runner.train_dataloader.dataset), runner.train_dataloader.batch_size
        count = max(images, LEAST_VIEWS)
        views: Any = draws(images, epochs=1, per_epoch=count, seed=[runner.seed, *b"feature pass"])
        probed = own_share(views[: PROBED_IMAGES if self._is_classifier else PROBED_MAPS], size)
        batches = own_share(views, size) if moments else probed

        probes, wanted = [self._no_probes], sum(map(len, probed))
        for inputs, labels in batches_of(runner, shown_as, batches):
            sample, by_class = self._read(model, inputs, labels)
            if wanted > 0:
                probes.append(sample[:wanted].flatten(0, 1))
                wanted -= len(sample)
            if moments:
                for label, features, weights in by_class:
                    moments.count_in(label, features, weights * images / count)
        return torch.cat(probes)


def _of_images(
    taps: Sequence[str], model: ContinualModel, inputs: Tensor, labels: Tensor
) -> tuple[Tensor, ByClass]:
    features = mean_features(model.observe(inputs, labels, taps), taps)
    own = ((label, features[labels == label]) for label in labels.unique().tolist())
    return features[:, None], ((label, one, one.new_ones(len(one))) for label, one in own)


def _of_pixels(model: ContinualModel, inputs: Tensor, labels: Tensor) -> tuple[Tensor, ByClass]:
    record = model.observe(inputs, labels, taps=["decoder"])
    features = record.features["decoder"].float()
    cells = features.flatten(2).mT

    def by_class() -> ByClass:  # An opening pass never asks, and so predicts no pixel.
        sums = PixelSums(features, pixel_classes(record), align_corners=record.align_corners)
        for label, shares in sums.class_shares(len(model.task.classes)):
            yield label, cells[shares > 0], shares[shares > 0]

    spread = torch.randperm(cells.shape[1], generator=torch.Generator().manual_seed(0))
    return cells[:, spread[:PROBED_CELLS]], by_class()
