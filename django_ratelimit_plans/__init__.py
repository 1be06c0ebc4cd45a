"""Plans, rate limits, quotas and login protection for Django."""

# ruff: noqa: F405

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.decision import Decision
from .core.errors import LimitExceeded, StoreError
from .core.subjects import Subject

if TYPE_CHECKING:
    from . import testing
    from .api import *  # noqa: F403 (`__all__` below says which of its names are public)
    from .decorators import ratelimit

__all__ = [
    "Decision",
    "LimitExceeded",
    "Limiter",
    "StoreError",
    "Subject",
    "ablock",
    "abreakdown",
    "acharge",
    "aestimate",
    "aforget",
    "agrant",
    "ahistory",
    "alist_plans",
    "areset",
    "arevoke",
    "aset_overage_cap",
    "aset_override",
    "aset_plan",
    "aset_subscription",
    "astatements",
    "asubscription",
    "aunblock",
    "aunlock",
    "ausage",
    "awaive",
    "block",
    "breakdown",
    "charge",
    "estimate",
    "forget",
    "grant",
    "history",
    "list_plans",
    "ratelimit",
    "reserve",
    "reset",
    "revoke",
    "set_overage_cap",
    "set_override",
    "set_plan",
    "set_subscription",
    "statements",
    "subscription",
    "testing",
    "unblock",
    "unlock",
    "usage",
    "waive",
]


def __getattr__(name: str) -> Any:
    """Imports a public name on first use. Django imports this package before any model may be imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "testing":
        return import_module(".testing", __name__)
    return getattr(import_module(".decorators" if name == "ratelimit" else ".api", __name__), name)
