"""The circuit breaker: while Redis is failing, requests do not wait for it."""

import logging
import threading
from collections.abc import Callable
from time import monotonic

from ...core.errors import StoreError
from ...signals import store_failed, store_recovered

logger = logging.getLogger("django_ratelimit_plans")

# Seconds between probes. The first pause is short, so that one slow reply costs little exactness.
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 3.0


class Breaker:
    """It opens at a failure. While it is open, calls fail at once, until a probe finds Redis again."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self.is_open = False
        self._probe = probe
        self._lock = threading.Lock()
        self._pause = 0.0
        self._next_probe = 0.0
        self._reason = ""

    def try_to_close(self) -> None:
        """Call it before each use of Redis while the breaker is open. Raises StoreError if it stays open."""
        with self._lock:
            if monotonic() < self._next_probe:
                raise StoreError(self._reason)
            self._next_probe = monotonic() + LONGEST_PAUSE  # so that no other thread probes meanwhile
        try:
            self._probe()
        except StoreError as error:
            self._wait(min(self._pause * 4, LONGEST_PAUSE), error)
            raise StoreError(self._reason) from error
        with self._lock:
            was_open, self.is_open = self.is_open, False
        if was_open:
            logger.warning("Redis is answering again; limits are shared between workers once more.")
            store_recovered.send_robust(Breaker)

    def open(self, error: StoreError) -> None:
        with self._lock:
            if self.is_open:
                return
            self._wait(FIRST_PAUSE, error)
            self.is_open = True
        logger.error("Redis failed, so ON_STORE_FAILURE applies until it is back: %s", error)
        store_failed.send_robust(Breaker, error=error)

    def _wait(self, pause: float, error: StoreError) -> None:
        self._reason, self._next_probe, self._pause = str(error), monotonic() + pause, pause
