"""Making an unchecked password take as long as a wrong one, so that the time does not give a lock away."""

from collections.abc import Iterable
from time import perf_counter

from django.contrib.auth.hashers import make_password

from ..core.bounded import BoundedDict

# How long the backends last took to reject a password, by the fields of the credentials.
_seconds: BoundedDict[frozenset[str], float] = BoundedDict(100)


def note_failure(fields: Iterable[str], began: float) -> None:
    _seconds.put(frozenset(fields), perf_counter() - began)


def pretend_to_check(fields: frozenset[str]) -> float:
    """Hashes once, as Django does for an unknown name. Returns the seconds that are still to be waited."""
    began = perf_counter()
    if "password" in fields:
        make_password("a decoy")
    return max(_seconds.get(fields, 0.0) - (perf_counter() - began), 0.0)
