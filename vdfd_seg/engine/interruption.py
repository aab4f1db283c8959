"""SIGTERM and Ctrl-C. They end a run at once where all is saved, and else wait for a save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..errors import Stopped


class Interruption:
    def __init__(self) -> None:
        self.signal = 0
        self.can_wait = False

    def receive(self, number: int, _: object) -> None:
        # A cluster and torchrun may both send SIGTERM, so only a second Ctrl-C is impatience.
        is_repeated, self.signal = bool(self.signal), number
        if number == signal.SIGINT if is_repeated else not self.can_wait:
            raise Stopped(number)


@contextmanager
def catching_signals() -> Iterator[Interruption]:
    interruption = Interruption()
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                usual = signal.signal(number, interruption.receive)
                restore.callback(signal.signal, number, usual)
        yield interruption
