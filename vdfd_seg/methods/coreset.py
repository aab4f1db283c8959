"""The stored images of the replay methods, and the five ways to choose them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import Tensor

from ..errors import UserError, require_whole, suggestion
from ..models import ContinualClassifier, ContinualLoss, ContinualModel, MethodHook

Images = tuple[Tensor, Tensor]  # pixels (N, H, W, 3) in bytes, and their outputs
# From one class's features, logits among its rivals and own logit: its images, the best first.
Ranking = Callable[[Tensor, Tensor, Tensor, int], Tensor]


def herding(features: Tensor, _: Tensor, __: Tensor, count: int) -> Tensor:
    """Each next image brings the mean of the chosen ones nearest to the mean of all."""
    features = F.normalize(features.double(), dim=1)
    mean, lag = features.mean(dim=0), torch.zeros_like(features[0])
    chosen: list[int] = []
    for _step in range(min(count, len(features))):
        lag += mean
        distances = (features - lag).norm(dim=1)
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
        lag -= features[chosen[-1]]
    return torch.tensor(chosen, dtype=torch.long)


def highest_entropy(_: Tensor, logits: Tensor, __: Tensor, count: int) -> Tensor:
    entropy = torch.special.entr(logits.softmax(dim=1)).sum(dim=1)
    return entropy.argsort(descending=True, stable=True)[:count]


def nearest_to_plane(_: Tensor, __: Tensor, own_logits: Tensor, count: int) -> Tensor:
    return own_logits.argsort(stable=True)[:count]


def at_random(features: Tensor, _: Tensor, __: Tensor, count: int) -> Tensor:
    return torch.randperm(len(features))[:count]


RANKINGS: dict[str, Ranking] = {
    "herding": herding,
    "entropy": highest_entropy,
    "plane_distance": nearest_to_plane,
    "random": at_random,
}
SAMPLERS = (*RANKINGS, "reservoir")


def reservoir(held: int, seen: int, new: int, size: int) -> list[int]:
    """Which to keep of `held` images, left from a stream of `seen`, and of `new` after them."""
    slots = list(range(held))
    for offset, index in enumerate((held + torch.randperm(new)).tolist()):
        if len(slots) < size:
            slots.append(index)
        elif (slot := int(torch.randint(seen + offset + 1, ()))) < size:
            slots[slot] = index
    return slots


@HOOKS.register_module()
class CoresetHook(MethodHook):
    """At a task's end, renews the stored images. All samplers but reservoir balance the classes."""

    def __init__(self, size: int = 2000, sampler: str = "herding") -> None:
        require_whole("size", size, least=1)
        if sampler not in SAMPLERS:
            raise ValueError(f"there is no sampler {sampler}. {suggestion(str(sampler), SAMPLERS)}")
        self.size, self.sampler = size, sampler

    def before_train(self, runner: Runner) -> None:
        if self.size < (classes := len(runner.model.task.classes)):
            raise UserError(
                f"A coreset of {self.size} images cannot hold one of each of {classes} classes. "
                "Raise the size of CoresetHook."
            )

    def after_train(self, runner: Runner) -> None:
        model, dataset = runner.model.eval(), runner.train_dataloader.dataset
        torch.manual_seed(runner.seed)  # The choice must not depend on who trained the task.
        new = dataset.originals(range(len(model.task.train)))
        for loss in self.losses:
            old = loss.coreset or (new[0][:0], new[1][:0])
            images, labels = (torch.cat(pair) for pair in zip(old, new, strict=True))
            if self.sampler == "reservoir":
                kept = reservoir(len(old[1]), loss.images_seen, len(new[1]), self.size)
            else:
                kept = self._balanced(runner, old, new)
            loss.coreset = images[kept], labels[kept]
            loss.images_seen += len(new[1])
            loss.use_coreset(model, lambda stored=loss.coreset: embed(runner, stored)[0])
            runner.logger.info(f"The coreset holds {len(kept)} images")

    def _balanced(self, runner: Runner, old: Images, new: Images) -> list[int]:
        """Old classes give up the last of their ranked images."""
        task, kept = runner.model.task, []
        shares = np.array_split(range(self.size), len(task.classes))
        features, logits = embed(runner, new)
        for label, share in enumerate(shares):
            if label < task.old_classes:
                kept += (old[1] == label).nonzero().flatten()[: len(share)].tolist()
            else:
                members = (new[1] == label).nonzero().flatten()
                own = features[members], logits[members], logits[members, label]
                kept += (len(old[1]) + members[RANKINGS[self.sampler](*own, len(share))]).tolist()
        return kept


@torch.no_grad()
def embed(runner: Runner, stored: Images) -> tuple[Tensor, Tensor]:
    """Features, and logits among each image's rivals, without augmentation."""
    model, loader = runner.model, runner.train_dataloader
    features, logits = [], []
    for images, labels in zip(*(part.split(loader.batch_size) for part in stored), strict=True):
        data = model.data_preprocessor(loader.dataset.batch(images, labels))
        record = model.observe(data["inputs"], data["data_samples"], taps=["pooled"])
        features.append(record.features["pooled"])
        logits.append(record.logits.where(model.rivals(record.labels, training=False), -torch.inf))
    return torch.cat(features).cpu(), torch.cat(logits).cpu()


class ReplayLoss(ContinualLoss):
    """A method that keeps a coreset. Its checkpoints hold training images."""

    works_on = ContinualClassifier
    needs_teacher = True
    needs_hook = CoresetHook
    replaces_task_loss = True

    def __init__(self) -> None:
        super().__init__()
        self.coreset: Images | None = None
        self.images_seen = 0

    def adapt_network(self, model: ContinualModel) -> None:
        if model.views > 1:
            raise ValueError(
                "a replay method has no loss for rotations. Set model.rotations=False."
            )

    def use_coreset(self, model: ContinualModel, features: Callable[[], Tensor]) -> None:
        """The coreset has been renewed. `features` computes those of its images."""

    def stored_images(self) -> int:
        return len(self.coreset[1]) if self.coreset else 0

    def memory(self) -> dict[str, Any]:
        return {"coreset": self.coreset, "images_seen": self.images_seen}

    def load_memory(self, stored: dict[str, Any]) -> None:
        self.coreset, self.images_seen = stored["coreset"], stored["images_seen"]
