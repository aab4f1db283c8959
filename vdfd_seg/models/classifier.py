"""An image classifier with continual losses: a backbone, its mean feature and a linear head."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor
from mmseg.registry import MODELS
from torch import Tensor, nn

from ..errors import require_flag
from .continual import ContinualModel, copy_rows
from .interface import ForwardRecord
from .taps import Tap, recording


@MODELS.register_module()
class BatchNormaliser(BaseDataPreprocessor):
    """Moves a batch of RGB bytes to the device, and normalises it there."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, data: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        data = self.cast_data(data)
        return {**data, "inputs": (data["inputs"] - self.mean) / self.std}


@MODELS.register_module()
class ContinualClassifier(ContinualModel):
    """All tasks' heads are rows of one layer without bias. The loss reaches only a task's own.

    channels: the width of the backbone's last map.
    rotations: also learn each image's four rotations, with a row for each class and rotation.
    taps: features by name. `pooled`, the head's input, is always there.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        backbone: dict[str, Any],
        channels: int,
        data_preprocessor: dict[str, Any],
        rotations: bool = False,
        pretrained: str | None = None,
        taps: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        require_flag("rotations", rotations)
        super().__init__(data_preprocessor=data_preprocessor)
        self.views = 4 if rotations else 1
        self.backbone = MODELS.build(backbone)
        self.head = nn.Linear(channels, self.views * num_classes, bias=False)
        self.set_up(pretrained, {"pooled": Tap(module="head", before=True)}, taps)

    @property
    def classifier(self) -> nn.Linear:
        return self.head

    @property
    def class_rows(self) -> Tensor:
        """The head's weights for the upright images."""
        return self.head.weight[:: self.views]

    @property
    def shared_network(self) -> nn.Module:
        return nn.ModuleDict({"backbone": self.backbone})

    def resize_classifier(self, outputs: int) -> None:
        resized = nn.Linear(self.head.in_features, self.views * outputs, bias=False)
        self.head = copy_rows(self.head, resized)

    def stack_labels(self, data_samples: Tensor) -> Tensor:
        return data_samples

    def observe(self, inputs: Tensor, labels: Tensor, taps: Iterable[str] = ()) -> ForwardRecord:
        record = self._observe_all_rows(inputs, labels, taps)
        return replace(record, logits=record.logits[:, :: self.views])

    def rivals(self, labels: Tensor, *, training: bool) -> Tensor:
        """For each image, which outputs its class competes with: (images, outputs)."""
        task = self.task
        sizes = task.heads or [task.old_classes, task.new_classes]
        sizes = sizes if task.heads or training else [len(task.classes)]
        head_of = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        head_of = head_of.to(labels.device, non_blocking=True)
        return head_of == head_of[labels, None]

    def cross_entropy(self, record: ForwardRecord) -> Tensor:
        rivals = self.rivals(record.labels, training=True)
        return F.cross_entropy(record.logits.where(rivals, -torch.inf), record.labels)

    def forward(self, inputs: Tensor, data_samples: Tensor, mode: str = "tensor") -> Any:
        if mode == "loss":
            return self._loss(inputs, data_samples)
        taps = [tap for loss in self.losses.values() for tap in loss.scoring_taps]
        record = self.observe(inputs, data_samples, taps=["pooled", *taps])
        for loss in self.losses.values():
            record = replace(record, logits=loss.class_scores(record))
        if mode == "tensor":
            return record.logits
        scores = record.logits.where(self.rivals(record.labels, training=False), -torch.inf)
        return torch.stack([scores.argmax(dim=1), record.labels], dim=1).tolist()

    def _loss(self, inputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        count, views = len(inputs), self.views
        turned = torch.cat([inputs.rot90(turns, (2, 3)) for turns in range(views)])
        whole = self._observe_all_rows(turned, labels, self.active_taps)
        upright = replace(
            whole,
            inputs=inputs,
            logits=whole.logits[:count, ::views],
            features={tap: feature[:count] for tap, feature in whole.features.items()},
        )
        terms = {}
        if not self.is_task_loss_replaced:
            rivals = self.rivals(labels, training=True).repeat(views, 1).repeat_interleave(views, 1)
            targets = torch.cat([views * labels + turns for turns in range(views)])
            terms["head.loss_ce"] = F.cross_entropy(whole.logits.where(rivals, -torch.inf), targets)
        return terms | self.continual_terms(upright)

    def _observe_all_rows(
        self, inputs: Tensor, labels: Tensor, taps: Iterable[str]
    ) -> ForwardRecord:
        with recording(self, {name: self.taps[name] for name in taps}) as features:
            with self.autocast():
                encoded = self.run_backbone(inputs)
            logits = self.head(encoded[-1].mean(dim=(2, 3), dtype=self.head.weight.dtype))
        return ForwardRecord(
            inputs=inputs,
            labels=labels,
            encoded=encoded,
            logits=logits,
            features=features,
            task=self.task,
            observe_teacher=self.teacher,
        )
