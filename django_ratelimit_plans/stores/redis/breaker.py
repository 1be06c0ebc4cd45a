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
    """A context manager for calls to Redis. After a failure it raises at once, until a probe succeeds."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe
        self._lock = threading.Lock()
        self._pause = 0.0  # 0 while Redis is healthy
        self._next_probe = 0.0
        self._reason = ""

    def __enter__(self) -> None:
        if not self._pause:
            return
        with self._lock:
            if monotonic() < self._next_probe:
                raise StoreError(self._reason)
            self._next_probe = monotonic() + LONGEST_PAUSE
        try:
            self._probe()
        except StoreError as error:
            self._open(min(self._pause * 4, LONGEST_PAUSE), error)
            raise StoreError(self._reason) from error
        with self._lock:
            was_open, self._pause = self._pause, 0.0
        if was_open:
            logger.warning("Redis is answering again; limits are shared between workers once more.")
            store_recovered.send_robust(Breaker)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, StoreError):
            return
        with self._lock:
            if self._pause:
                return
            self._open(FIRST_PAUSE, error)
        logger.error("Redis failed, so ON_STORE_FAILURE applies until it is back: %s", error)
        store_failed.send_robust(Breaker, error=error)

    def _open(self, pause: float, error: StoreError) -> None:
        self._reason, self._next_probe, self._pause = str(error), monotonic() + pause, pause
