"""Metrics that count per image, so that one pass scores any group of the images."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS

from ..errors import UserError
from ..scenarios import VOID
from .results import mean_of_present


class TallyMetric(BaseMetric):
    """`process` appends an array of counts for each image, with the classes last."""

    default_prefix = ""

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, list[np.ndarray]]:
        return {"tallies": results}

    def evaluate(self, size: int) -> dict[str, list[np.ndarray]]:
        """This process's own. mmengine would gather them through a folder that all nodes share."""
        results, self.results = self.results, []  # type: ignore[has-type, var-annotated]
        return self.compute_metrics(results)


@METRICS.register_module()
class MeanIoU(TallyMetric):
    """IoU in percent from exact counts, averaged over the classes that have labelled pixels."""

    name = "mIoU"

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Correct, predicted and labelled pixels, and void ones by prediction: (4, classes)."""
        classes = len(self.dataset_meta["classes"])
        for sample in data_samples:
            predicted, labels = sample["pred_sem_seg"]["data"], sample["gt_sem_seg"]["data"]
            if predicted.shape != labels.shape:
                raise UserError(
                    f"A prediction is {list(predicted.shape[1:])} but its mask is "
                    f"{list(labels.shape[1:])}. In the val pipeline, load the mask after resizing."
                )
            pairs = (labels.to(predicted.device).int() * classes + predicted).flatten()
            # Void pixels fall into the last row, which spares selecting the others.
            counts = torch.bincount(pairs, minlength=(VOID + 1) * classes)
            confusion, void = counts.view(-1, classes)[:classes], counts[-classes:]
            tally = torch.stack(
                [confusion.diagonal(), confusion.sum(dim=0), confusion.sum(dim=1), void]
            )
            self.results.append(tally.cpu().numpy())

    @staticmethod
    def per_class(tallies: np.ndarray) -> list[float]:
        correct, predicted, labelled = tallies.sum(axis=0)[:3]
        union = np.where(labelled > 0, predicted + labelled - correct, math.nan)
        return (100 * correct / union).tolist()

    @classmethod
    def score(cls, tallies: np.ndarray) -> float:
        return mean_of_present(cls.per_class(tallies))


@METRICS.register_module()
class Accuracy(TallyMetric):
    """The share of images, in percent, whose class is predicted."""

    name = "ACC"

    def process(self, data_batch: Any, data_samples: Sequence[Sequence[int]]) -> None:
        """Whether an image is correct, and labelled, as each class: (2, classes)."""
        is_class = np.array(data_samples)[..., None] == np.arange(len(self.dataset_meta["classes"]))
        is_class[:, 0] &= is_class[:, 1]
        self.results.extend(is_class)

    @staticmethod
    def per_class(tallies: np.ndarray) -> list[float]:
        correct, labelled = tallies.sum(axis=0)
        return (100 * correct / labelled).tolist()

    @staticmethod
    def score(tallies: np.ndarray) -> float:
        correct, labelled = tallies.sum(axis=(0, 2))
        return float(100 * correct / labelled)
