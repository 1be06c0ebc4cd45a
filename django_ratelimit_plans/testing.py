"""Helpers for a host project's tests. Each works as a context manager and as a decorator."""

import inspect
import sys
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.test.utils import TestContextDecorator, override_settings

from . import stores
from .core import clock as limiter_clock
from .db.queries import SafeQuery
from .db.times import storable_moment, to_datetime, to_milliseconds
from .db.writer import writer
from .quotas.batches import batches
from .quotas.customer_limits import reset_every_quota
from .rules.cache import rule_cache

__all__ = ["clock", "disabled", "reset"]

_query = SafeQuery("testing.reset() cannot reset the quotas in the database.")


class reset(TestContextDecorator):
    """Clears counters, locks and cached rules: when called, and again as each decorated test starts."""

    def __init__(self) -> None:
        super().__init__()
        # At import, a decorator must not reach for a database or a Redis that no test has set up yet.
        if not _importing():
            self.enable()

    def enable(self) -> None:
        batches.flush()  # history keeps what has been used
        stores.get_store().clear()
        stores.clear_memory()
        writer.discard()
        rule_cache.clear()
        _query.run(reset_every_quota)

    def disable(self) -> None:
        """Nothing to undo."""


class disabled(TestContextDecorator):
    """Turns limits and login protection off."""

    def __init__(self) -> None:
        super().__init__()

    def enable(self) -> None:
        self._override = override_settings(
            RATELIMIT_PLANS={**getattr(settings, "RATELIMIT_PLANS", {}), "ENABLED": False}
        )
        self._override.enable()

    def disable(self) -> None:
        self._override.disable()


class clock(TestContextDecorator):
    """Freezes the limiter's time on every store, now or at `start`. A decorated class gets `self.clock`."""

    def __init__(self, start: datetime | None = None) -> None:
        super().__init__(attr_name="clock")
        self._start = storable_moment("start", start)

    def enable(self) -> Any:
        self._outer = limiter_clock.frozen
        start = round(to_milliseconds(self._start)) if self._start else limiter_clock.now()
        limiter_clock.frozen = max(start, 1)  # 0 would let it run
        return self

    def disable(self) -> None:
        limiter_clock.frozen = self._outer

    def __enter__(self) -> "clock":  # type: ignore[override]
        self.enable()
        return self

    @staticmethod
    def advance(seconds: float | timedelta) -> None:
        if not limiter_clock.frozen:
            raise RuntimeError("The clock can be advanced only while testing.clock() is active.")
        step = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        now, latest = limiter_clock.frozen, to_milliseconds(limiter_clock.LATEST)
        if not isinstance(step, int | float) or not 1 - now <= step * 1000 <= latest - now:
            raise ValueError(
                f"Give seconds or a timedelta that keep the clock from 1970 to 9000, not {seconds!r}."
            )
        limiter_clock.frozen += round(step * 1000)

    @staticmethod
    def now() -> datetime:
        return to_datetime(limiter_clock.now())


def _importing() -> bool:
    """Whether reset() was called from the top of a test module or of a class, as a decorator is."""
    frame = sys._getframe(2)
    in_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    in_module = frame.f_code.co_filename == frame.f_globals.get("__file__")
    return in_module and not in_function and frame.f_globals["__name__"] != "__main__"
