"""A task's decoded images, in memory that the loader's workers share and that no file backs."""

import mmap
import multiprocessing
import pickle
from typing import Any

import numpy as np

from ..compat import WORKER_START_METHOD


class DecodedCache:
    """Keeps what comes first, up to `capacity` bytes. Pages cost nothing until they are written."""

    def __init__(self, images: int, capacity: int) -> None:
        self._capacity = capacity
        if capacity:
            self._memory = mmap.mmap(-1, capacity)
            # The start and end of each image, and in the last row those of all together.
            self._spans = np.frombuffer(mmap.mmap(-1, 16 * (images + 1)), np.int64).reshape(-1, 2)
            self._lock = multiprocessing.get_context(WORKER_START_METHOD).Lock()

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        """A worker that is not forked does without."""
        return DecodedCache, (0, 0)

    def get(self, image: int) -> Any:
        if not self._capacity:
            return None
        with self._lock:
            start, end = self._spans[image]
        return pickle.loads(memoryview(self._memory)[start:end]) if end else None

    def put(self, image: int, sample: Any) -> None:
        if not self._capacity or self._spans[-1, 1] == self._capacity:
            return
        data = pickle.dumps(sample, protocol=5)
        with self._lock:
            start = int(self._spans[-1, 1])
            if self._spans[image, 1]:  # Another worker has been quicker.
                return
            self._spans[-1, 1] = end = min(start + len(data), self._capacity)
            if end - start == len(data):
                self._memory[start:end] = data
                self._spans[image] = start, end
