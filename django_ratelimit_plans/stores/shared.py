"""What the stores that several workers share have in common: a circuit breaker, and cached refusals."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import StoreError
from ..core.operations import Journal, Operations, Reply, counter_key
from .base import PROBE
from .breaker import Breaker
from .refusals import RefusalCache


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
