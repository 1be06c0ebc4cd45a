"""Keeping our authentication backend out of a project's sight.

With one backend, Django needs no `backend=` in login() or with_perm(). Ours must not change that, nor show
up as `user.backend` in the place of the one that checked the password.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.contrib.auth import get_user_model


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
