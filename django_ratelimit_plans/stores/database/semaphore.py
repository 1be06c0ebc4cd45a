"""A semaphore that serves threads in order. With Python's own, a busy thread can starve the others."""

import threading
from collections import deque


class FairSemaphore:
    def __init__(self, count: int) -> None:
        self._count = count
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def acquire(self, timeout: float) -> bool:
        with self._lock:
            if self._count:
                self._count -= 1
                return True
            self._waiting.append(turn := threading.Event())
        try:
            turn.wait(timeout)
        except BaseException:  # such as gevent's timeout
            if self._stop_waiting(turn):
                self.release()
            raise
        return self._stop_waiting(turn)

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._count += 1

    def _stop_waiting(self, turn: threading.Event) -> bool:
        """Returns whether the turn had come."""
        with self._lock:
            if not turn.is_set():
                self._waiting.remove(turn)
            return turn.is_set()
