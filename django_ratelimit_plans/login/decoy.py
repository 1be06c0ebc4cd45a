"""Making an unchecked password take as long as a wrong one, so that the time does not give a lock away."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.hashers import make_password

from ..core.bounded import BoundedDict

# The least time in which the backends have rejected a password, by the fields of the credentials. A client
# could raise an average by slowing the site down.
_seconds: BoundedDict[frozenset[str], float] = BoundedDict(100)


def note_failure(fields: Iterable[str], began: float) -> None:
    key, took = frozenset(fields), perf_counter() - began
    _seconds.put(key, min(took, _seconds.get(key, took)))


def pretend_to_check(backends: Iterable[Any], fields: frozenset[str]) -> float:
    """Hashes as often as those backends would. Returns the seconds that are still to be waited."""
    began = perf_counter()
    for _ in range(
        max(sum(_would_hash(each, fields) for each in backends), 1) if "password" in fields else 0
    ):
        make_password("a decoy")
    return max(_seconds.get(fields, 0.0) - (perf_counter() - began), 0.0)


def _would_hash(backend: Any, fields: frozenset[str]) -> bool:
    from django.contrib.auth.backends import ModelBackend  # only a project with that app can import it

    if type(backend).authenticate is ModelBackend.authenticate:
        return bool(fields & {"username", get_user_model().USERNAME_FIELD})
    return isinstance(backend, ModelBackend)
