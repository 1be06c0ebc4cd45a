"""Where the time of each call to the store is reported. contrib/otel.py sets `recorder`."""

from typing import Protocol


class Recorder(Protocol):
    def store_called(self, seconds: float) -> None: ...


recorder: Recorder | None = None
