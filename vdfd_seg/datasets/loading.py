"""The seeded stream in which a task's images are shown, and the loaders that share it out."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmengine.dist import get_dist_info
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError

USABLE_CORES = cv2.getNumberOfCPUs()  # within the CPU affinity and a container's quota
SECONDS_TO_SAVE = 120


class Draw(NamedTuple):
    """An image and the seed of its augmentation, which so does not depend on the worker."""

    image: int
    seed: int


class Draws(Sequence[Draw]):
    """A stream as rows of one array, since a long task has millions."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        rows = self._rows[key]
        return Draws(rows) if rows.ndim == 2 else Draw(*rows.tolist())


@contextmanager
def naming_a_lost_file() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(
            f"{error.filename} has gone since the start. Restore it, and go on with --resume."
        ) from error


def draws(images: int, *, epochs: int, per_epoch: int, seed: Sequence[int]) -> Draws:
    """Each epoch is a new shuffle, cut or repeated to `per_epoch` images."""
    generator = np.random.default_rng(seed)
    shuffles = [np.resize(generator.permutation(images), per_epoch) for _ in range(epochs)]
    seeds = generator.integers(2**32, size=epochs * per_epoch)
    return Draws(np.stack([np.concatenate(shuffles), seeds], axis=1))


def own_batches(images: int, batch_size: int) -> np.ndarray:
    """The positions in the batches that fall to this process. No image is added or left out."""
    rank, processes = get_dist_info()
    return np.flatnonzero(np.arange(images) // batch_size % processes == rank)


def own_part_of_each_batch(training: Any, first: int = 0) -> DataLoader:
    """A training loader from its batch `first` on, as far as it falls to this process."""
    rank, processes = get_dist_info()
    own = np.arange(len(training.sampler)).reshape(len(training), -1)[first:, rank::processes]
    order = training.sampler[own.flatten()]
    return make_loader(
        training.dataset, order, batch_size=own.shape[1], num_workers=training.num_workers
    )


def make_loader(
    dataset: Dataset, order: Sequence[Any], *, batch_size: int | None = None, num_workers: int
) -> DataLoader:
    """All epochs are one stream, so that workers load ahead across their ends.

    `order` lists images or draws, or without a `batch_size` whole batches of them.
    """
    sampling: dict[str, Any] = (
        dict(sampler=order, batch_size=batch_size) if batch_size else dict(batch_sampler=order)
    )
    return _Loader(
        dataset,
        **sampling,
        num_workers=min(num_workers, USABLE_CORES),
        collate_fn=_as_it_is,
        pin_memory=torch.cuda.is_available(),
        worker_init_fn=_end_with_the_parent,
    )


class _Loader(DataLoader):
    def __iter__(self) -> Any:
        batches: Any = super().__iter__()
        try:
            yield from batches
        except (ConnectionError, EOFError) as error:
            if not self.num_workers:
                raise
            # It has died while handing a batch over. At any other time torch says this itself.
            raise RuntimeError("DataLoader worker has gone") from error
        finally:
            if self.num_workers:  # A traceback would keep them.
                batches._shutdown_workers()


def _as_it_is(batch: Any) -> Any:
    """The datasets make whole batches."""
    return batch


def _end_with_the_parent(_: int) -> None:
    """Not before, since it saves on a signal; nor after, since a worker holds the run's lock."""

    def end_after(wait: Callable[[], object]) -> None:
        threading.Thread(target=lambda: (wait(), os._exit(1)), daemon=True).start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: end_after(lambda: time.sleep(SECONDS_TO_SAVE)))
    end_after(multiprocessing.parent_process().join)  # type: ignore[union-attr]
