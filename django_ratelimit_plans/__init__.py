"""Plans, rate limits, quotas and login protection for Django."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.decision import Decision
from .core.errors import LimitExceeded, StoreError
from .core.subjects import Subject

if TYPE_CHECKING:
    from . import testing
    from .api import (
        Limiter,
        ablock,
        acharge,
        agrant,
        ahistory,
        areset,
        aset_override,
        aset_plan,
        aunblock,
        aunlock,
        ausage,
        block,
        charge,
        grant,
        history,
        reserve,
        reset,
        set_override,
        set_plan,
        unblock,
        unlock,
        usage,
    )
    from .decorators import ratelimit
    from .insights.traffic.estimates import aestimate, estimate

__all__ = [
    "Decision",
    "LimitExceeded",
    "Limiter",
    "StoreError",
    "Subject",
    "ablock",
    "acharge",
    "aestimate",
    "agrant",
    "ahistory",
    "areset",
    "aset_override",
    "aset_plan",
    "aunblock",
    "aunlock",
    "ausage",
    "block",
    "charge",
    "estimate",
    "grant",
    "history",
    "ratelimit",
    "reserve",
    "reset",
    "set_override",
    "set_plan",
    "testing",
    "unblock",
    "unlock",
    "usage",
]
_MODULES = {
    "ratelimit": ".decorators",
    "estimate": ".insights.traffic.estimates",
    "aestimate": ".insights.traffic.estimates",
}


def __getattr__(name: str) -> Any:
    """These names need the models, and Django imports this package before any model may be imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "testing":
        return import_module(".testing", __name__)
    return getattr(import_module(_MODULES.get(name, ".api"), __name__), name)
