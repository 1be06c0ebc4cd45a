"""Plans, rate limits, quotas and login protection for Django."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.decision import Decision

if TYPE_CHECKING:
    from . import testing
    from .decorators import ratelimit
    from .identity.subject import Subject
    from .limiter.charging import acharge, charge
    from .limiter.standalone import Limiter
    from .login.locks import aunlock, unlock
    from .stores import StoreError
    from .subjects import areset, aset_override, aset_plan, ausage, reset, set_override, set_plan, usage

__all__ = [
    "Decision",
    "Limiter",
    "StoreError",
    "Subject",
    "acharge",
    "areset",
    "aset_override",
    "aset_plan",
    "aunlock",
    "ausage",
    "charge",
    "ratelimit",
    "reset",
    "set_override",
    "set_plan",
    "testing",
    "unlock",
    "usage",
]

# Imported on first use, since Django imports this package before any model may be.
_HOMES = {
    "ratelimit": "decorators",
    "Subject": "identity.subject",
    "Limiter": "limiter.standalone",
    "StoreError": "stores",
    "charge": "limiter.charging",
    "acharge": "limiter.charging",
    "unlock": "login.locks",
    "aunlock": "login.locks",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "testing":
        return import_module(".testing", __name__)
    return getattr(import_module(f".{_HOMES.get(name, 'subjects')}", __name__), name)
