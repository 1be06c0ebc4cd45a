"""Makes our authentication backend look like the project's own backends, in two ways.

To a client: a password that is not checked takes as long as a wrong one, so that the time does not give a
lock away.

To the project: with one backend, Django needs no `backend=` in login() or with_perm(). Listing ours must not
change that, and ours must not show up as `user.backend` in place of the one that checked the password.
"""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from time import perf_counter
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.hashers import make_password

from ..core.bounded import BoundedDict

# The least time in which the backends have rejected a password, by the fields of the credentials. It is the
# minimum because a client could raise an average by slowing the site down.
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


@cache  # a test may change AUTHENTICATION_BACKENDS many times
def hide_extra_backend(real_path: Callable[[Any, Any], Any], only_path: Callable[[], str | None]) -> None:
    """Patches the user model, and the manager of Django's own."""
    from django.contrib.auth.models import UserManager  # only a project with that app can import it

    def get_backend(user: Any) -> Any:
        if "backend" in vars(user):
            return vars(user)["backend"]
        if path := only_path():
            return path
        raise AttributeError("backend")

    def set_backend(user: Any, path: Any) -> None:
        vars(user)["backend"] = real_path(user, path)

    model: Any = get_user_model()
    if not hasattr(model, "backend"):
        model.backend = property(get_backend, set_backend, lambda user: vars(user).pop("backend", None))

    manager: Any = UserManager
    with_perm = manager.with_perm

    @wraps(with_perm)
    def with_perm_of_only_backend(
        self: Any,
        perm: Any,
        is_active: Any = True,
        include_superusers: bool = True,
        backend: str | None = None,
        obj: Any = None,
    ) -> Any:
        return with_perm(self, perm, is_active, include_superusers, backend or only_path(), obj)

    manager.with_perm = with_perm_of_only_backend
