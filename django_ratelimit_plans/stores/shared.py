"""SharedStore, the base of the stores that several workers share, and its two protections.

A circuit breaker keeps requests from waiting for a store that is failing. A cache of refusals answers a
flooding client from memory. Only refusals are ever repeated, and for at most a second.

A refusal is repeated from memory once one client has had 20 of them in a second.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic, perf_counter

from ..core import clock
from ..core.bounded import BoundedDict
from ..core.errors import StoreError, logger
from ..core.operations import CLEAR, CONSUME, LOCKOUT, Journal, Operation, Operations, Reply, counter_key
from ..signals import store_failed, store_recovered
from .base import PROBE

# Seconds between probes. The first pause is short, so that one slow reply costs little exactness.
FIRST_PAUSE = 0.1
QUICK_PAUSE = 0.4
LONGEST_PAUSE = 3.0
QUICK_FAILURE = 0.05

FLOOD_SIZE = 20  # this many refusals of one call within FLOOD_PERIOD are a flood
FLOOD_PERIOD = 1000


class Breaker:
    """A circuit breaker. A failure opens it, and calls then fail at once until a probe succeeds."""

    def __init__(self, name: str, probe: Callable[[], object]) -> None:
        self.is_open = False
        self._name = name
        self._probe = probe
        self._lock = threading.Lock()
        self._pause = 0.0
        self._next_probe = 0.0
        self._reason = ""

    def try_to_close(self) -> None:
        """Probes the store if a probe is due. Raises StoreError if the breaker stays open."""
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


@dataclass(slots=True)
class Streak:
    """Refusals of one call in a row."""

    began: int
    count: int = 1
    reply: Reply | None = None  # in a flood, what to answer in the store's place, as of `began`
    repeat_until: int = 0


class RefusalCache:
    def __init__(self) -> None:
        # The key is the whole call, so a request with a new amount or cost goes to the store.
        self.streaks: BoundedDict[tuple[tuple[str, Operation], ...], Streak] = BoundedDict(2000)

    def recall(self, operations: Operations) -> Reply | None:
        streak = self.streaks.get(tuple(operations.items()))
        if streak is None or streak.reply is None:
            return None
        now = clock.now()
        if not streak.began <= now < streak.repeat_until:
            return None
        streak.count += 1
        return _aged(streak.reply, now - streak.began)

    def note(self, operations: Operations, reply: Reply) -> None:
        """Records an answer of the store, in order to notice a flood."""
        first = next(iter(operations.values()))
        if first.action == CLEAR:
            self.streaks.clear()
        # An unlock must act on every worker at once, so a refused login is never repeated.
        if reply.admitted or first.spec.algorithm == LOCKOUT:
            return
        if not any(result.needs_ledger for result in reply.results):  # asking for the ledger is no refusal
            call = tuple(operations.items())
            self.streaks.put(call, _continued(self.streaks.get(call), operations, reply))


def _continued(streak: Streak | None, operations: Operations, reply: Reply) -> Streak:
    """The streak after one more refusal by the store."""
    now = clock.now()
    if streak is None:
        return Streak(now)
    # The store is next asked only once a repeated reply has run out, so such a streak lasts longer.
    in_time = 0 <= now - streak.began <= (2 * FLOOD_PERIOD if streak.reply else FLOOD_PERIOD)
    if in_time and streak.count >= FLOOD_SIZE:
        answers = zip(operations.values(), reply.results, strict=True)
        wait = max((result.wait for operation, result in answers if operation.action == CONSUME), default=0)
        return Streak(now, reply=reply, repeat_until=now + min(wait - 1, FLOOD_PERIOD))
    if in_time and not streak.reply:
        return Streak(streak.began, streak.count + 1)
    return Streak(now)


@lru_cache(maxsize=256)
def _aged(reply: Reply, age: int) -> Reply:
    """The reply as it reads `age` milliseconds later. A flood asks for the same one many times."""
    results = tuple(
        result._replace(wait=max(result.wait - age, 0), reset=max(result.reset - age, 0), at=result.at + age)
        for result in reply.results
    )
    return Reply(False, results)


class SharedStore(ABC):
    def __init__(self, name: str) -> None:
        """`name` begins a sentence in the log."""
        self._refusals = RefusalCache()
        self._breaker = Breaker(name, self._probe)

    def run(self, operations: Operations, journal: Journal | None = None) -> Reply:
        refusals = self._refusals
        if refusals.streaks and (reply := refusals.recall(operations)):
            return reply
        # This is _guarded() written out, as every request comes through here.
        if self._breaker.is_open:
            self._breaker.try_to_close()
        try:
            reply = self._decide(operations, journal)
        except StoreError as error:
            self._breaker.open(error)
            raise
        if refusals.streaks or not reply.admitted:
            refusals.note(operations, reply)
        return reply

    def check(self) -> None:
        self.run({counter_key("probe", ""): PROBE})

    @abstractmethod
    def _decide(self, operations: Operations, journal: Journal | None) -> Reply:
        """As run(), without the breaker and the cached refusals."""

    def _probe(self) -> None:
        """Raises StoreError unless the store is working again."""
        self._decide({counter_key("probe", ""): PROBE}, None)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        if self._breaker.is_open:
            self._breaker.try_to_close()
        try:
            yield
        except StoreError as error:
            self._breaker.open(error)
            raise
