"""Passes over the present task's data, for hooks that need one before or after training."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mmengine.dist import all_reduce
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import BatchSampler

from ..datasets import Draw, draws, make_loader
from ..datasets.loading import own_batches, own_part_of_each_batch

Batches = Iterator[tuple[Tensor, Tensor]]  # inputs and labels


def task_draws(runner: Runner, purpose: str) -> Sequence[Draw]:
    """Every training image once, in a view that follows from the seed and the purpose."""
    images = len(runner.train_dataloader.dataset)
    return draws(images, epochs=1, per_epoch=images, seed=[runner.seed, *purpose.encode()])


def task_batches(
    runner: Runner, purpose: str, batch_size: int | None = None, *, shown_as: str = ""
) -> Batches:
    """Every training image once, augmented, in one process. `purpose` shows as progress."""
    batch_size = batch_size or runner.train_dataloader.batch_size
    own = own_share(task_draws(runner, purpose), batch_size)
    return batches_of(runner, shown_as or purpose, own)


def own_share(views: Any, batch_size: int) -> list[list[Any]]:
    """The batches of these draws that fall to this process."""
    return list(BatchSampler(views[own_batches(len(views), batch_size)], batch_size, False))


def last_batches(runner: Runner, purpose: str, count: int) -> Batches:
    """The batches of the task's last `count` iterations, as this process saw them in training."""
    training = runner.train_dataloader
    own = own_part_of_each_batch(training, len(training) - count)
    return batches_of(runner, purpose, own.batch_sampler or ())


def batches_of(runner: Runner, purpose: str, batches: Iterable[Sequence[Any]]) -> Batches:
    """Each batch is given by its draws."""
    model, training, batches = runner.model, runner.train_dataloader, list(batches)
    total = sum(map(len, batches))
    for batch in make_loader(training.dataset, batches, num_workers=training.num_workers):
        data = model.data_preprocessor(batch, training=True)
        yield data["inputs"], model.stack_labels(data["data_samples"])
        images = len(data["inputs"])
        runner.call_hook("after_pass_iter", purpose=purpose, images=images, total=total)


def summed(values: Tensor) -> Tensor:
    """Over the processes, in place."""
    all_reduce(values)
    return values
