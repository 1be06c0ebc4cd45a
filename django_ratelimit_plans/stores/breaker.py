"""The circuit breaker: while a store is failing, requests do not wait for it."""

import threading
from collections.abc import Callable
from time import monotonic, perf_counter

from ..core.errors import StoreError
from ..core.log import logger
from ..signals import store_failed, store_recovered

# Seconds between probes. The first pause is short, so that one slow reply costs little exactness.
FIRST_PAUSE = 0.1
QUICK_PAUSE = 0.4
LONGEST_PAUSE = 3.0
QUICK_FAILURE = 0.05


class Breaker:
    """It opens at a failure. While it is open, calls fail at once, until a probe finds the store again."""

    def __init__(self, name: str, probe: Callable[[], object]) -> None:
        self.is_open = False
        self._name = name
        self._probe = probe
        self._lock = threading.Lock()
        self._pause = 0.0
        self._next_probe = 0.0
        self._reason = ""

    def try_to_close(self) -> None:
        """Comes before each use of the store while the breaker is open. Raises StoreError if it stays so."""
        with self._lock:
            if monotonic() < self._next_probe:
                raise StoreError(self._reason)
            self._next_probe = monotonic() + LONGEST_PAUSE  # so that no other thread probes meanwhile
        began = perf_counter()
        try:
            self._probe()
        except StoreError as error:
            # A probe that fails at once delays no request, so it can be repeated sooner than one that hangs.
            longest = QUICK_PAUSE if perf_counter() - began < QUICK_FAILURE else LONGEST_PAUSE
            self._wait(min(self._pause * 4, longest), error)
            raise StoreError(self._reason) from error
        with self._lock:
            was_open, self.is_open = self.is_open, False
        if was_open:
            logger.warning("%s is answering again; limits are shared between workers once more.", self._name)
            store_recovered.send_robust(Breaker)

    def open(self, error: StoreError) -> None:
        with self._lock:
            if self.is_open:
                return
            self._wait(FIRST_PAUSE, error)
            self.is_open = True
        logger.error("%s failed, so ON_STORE_FAILURE applies until it is back: %s", self._name, error)
        store_failed.send_robust(Breaker, error=error)

    def _wait(self, pause: float, error: StoreError) -> None:
        self._reason, self._next_probe, self._pause = str(error), monotonic() + pause, pause
