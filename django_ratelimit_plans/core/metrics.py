"""Where the request path reports what has no public signal. contrib/otel.py sets `recorder`."""

from typing import Protocol


class Recorder(Protocol):
    def allowed(self, limit_name: str, plan: str | None) -> None: ...

    def store_called(self, seconds: float) -> None: ...


recorder: Recorder | None = None
