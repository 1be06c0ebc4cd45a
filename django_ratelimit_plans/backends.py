"""LoginProtectionBackend: reserves an attempt, calls the other backends itself, and records the outcome."""

import asyncio
import inspect
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY, load_backend
from django.contrib.auth.signals import user_logged_in
from django.core.exceptions import PermissionDenied
from django.core.signals import setting_changed
from django.views.decorators.debug import sensitive_variables

from .adapters.frameworks import OUR_BACKEND, is_in_drf_view, position_of
from .conf import conf
from .db.writer import writer
from .limiter.state import MIDDLEWARE
from .login import other_backends
from .login.accounts import names_in
from .login.attempt import Attempt, LoginRefused, Next
from .login.other_backends import hide_extra_backend

# From Python 3.14 signature() evaluates annotations, and fails on a name imported only for type checking.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING


class LoginProtectionBackend:
    @sensitive_variables()
    def authenticate(self, request: Any, **credentials: Any) -> Any:
        if (attempt := _attempt(request, credentials)) is None:
            return None
        while (step := _reserve(attempt)) is Next.RETRY:
            time.sleep(_pause())
        outcome = None
        try:
            if step is Next.FAIL_UNCHECKED:
                time.sleep(other_backends.pretend_to_check(*_for_decoy(request, credentials)))
            else:
                outcome = attempt.if_admitted(_check(request, credentials))
        except BaseException as error:
            outcome = error
            raise
        finally:
            _end(attempt, outcome)
        return _user_or_denied(outcome)

    @sensitive_variables()
    async def aauthenticate(self, request: Any, **credentials: Any) -> Any:
        if (attempt := _attempt(request, credentials)) is None:
            return None
        while (step := await sync_to_async(_reserve)(attempt)) is Next.RETRY:
            await asyncio.sleep(_pause())
        outcome = None
        try:
            if step is Next.FAIL_UNCHECKED:
                await asyncio.sleep(
                    await sync_to_async(other_backends.pretend_to_check)(*_for_decoy(request, credentials))
                )
            else:
                outcome = attempt.if_admitted(await _acheck(request, credentials))
        except BaseException as error:
            outcome = error
            raise
        finally:
            await sync_to_async(_end)(attempt, outcome)
        return _user_or_denied(outcome)

    def get_user(self, user_id: Any) -> Any:
        """For a session that names this backend, as one from force_login() does at first."""
        return next(
            (backend.get_user(user_id) for _, backend in _other_backends() if hasattr(backend, "get_user")),
            None,
        )

    async def aget_user(self, user_id: Any) -> Any:
        return await sync_to_async(self.get_user)(user_id)


def connect() -> None:
    user_logged_in.connect(_restore_backend)
    setting_changed.connect(_hide_if_listed)
    _hide_if_listed()


def _hide_if_listed(setting: str = "AUTHENTICATION_BACKENDS", **kwargs: object) -> None:
    is_relevant = setting == "AUTHENTICATION_BACKENDS" and apps.is_installed("django.contrib.auth")
    if is_relevant and any(map(_is_ours, settings.AUTHENTICATION_BACKENDS)):
        hide_extra_backend(_real_path, _only_other_path)


def _restore_backend(request: Any, user: Any, **kwargs: object) -> None:
    """Replaces our backend's path in the session, so that the session survives this app's removal."""
    path = getattr(request, "session", {}).get(BACKEND_SESSION_KEY)
    if (real := _real_path(user, path)) != path:
        user.backend = request.session[BACKEND_SESSION_KEY] = real


def _real_path(user: Any, path: Any) -> Any:
    """Returns `path`, unless it names our backend. Then returns the path of the user's real backend."""
    if path not in settings.AUTHENTICATION_BACKENDS or not _is_ours(path):
        return path
    first = next((other for other, backend in _other_backends() if hasattr(backend, "get_user")), path)
    return getattr(user, "_ratelimit_backend", first)


def _only_other_path() -> str | None:
    """The backend that Django would choose by itself, were ours not listed beside it."""
    paths = settings.AUTHENTICATION_BACKENDS
    others = [path for path in paths if not _is_ours(path)]
    return others[0] if len(others) == 1 < len(paths) else None


def _is_ours(path: str) -> bool:
    return position_of(OUR_BACKEND, [path]) is not None


def _attempt(request: Any, credentials: dict[str, Any]) -> Attempt | None:
    """Starts an attempt, or returns None if protection is off or there is nothing to guess.

    REMOTE_USER, for example, has no password. After None, Django asks the other backends itself.
    """
    names = names_in(credentials)
    if not conf().enabled or not (names or "password" in credentials):
        return None
    # Only a hash of the credentials is passed on. An error report would show the arguments of a function
    # that is run in a thread, and so the password.
    guess = hash((names, *sorted(str(value) for value in credentials.values() if str(value) not in names)))
    return Attempt(request, names, guess if "password" in credentials else None)


@sensitive_variables()
def _check(request: Any, credentials: dict[str, Any]) -> Any:
    began = time.perf_counter()
    for path, backend in _backends_accepting(request, credentials):
        if (user := backend.authenticate(request, **credentials)) is not None:
            user._ratelimit_backend = path
            return user
    other_backends.note_failure(credentials, began)
    return None


@sensitive_variables()
async def _acheck(request: Any, credentials: dict[str, Any]) -> Any:
    began = time.perf_counter()
    for path, backend in _backends_accepting(request, credentials):
        check = getattr(backend, "aauthenticate", None) or sync_to_async(backend.authenticate)
        if (user := await check(request, **credentials)) is not None:
            user._ratelimit_backend = path
            return user
    other_backends.note_failure(credentials, began)
    return None


def _for_decoy(request: Any, credentials: dict[str, Any]) -> tuple[list[Any], frozenset[str]]:
    """The arguments of pretend_to_check(), which is given the credentials' names but not their values."""
    return [backend for _, backend in _backends_accepting(request, credentials)], frozenset(credentials)


def _reserve(attempt: Attempt) -> Next:
    """Reserves the attempt. A refusal is raised in whichever form gives the client a 429."""
    step = attempt.reserve()
    if attempt.refusal is None:
        return step
    _write_log_if_outside_request(attempt)
    if is_in_drf_view(attempt.request):
        from .adapters.drf import raise_refusal  # DRF is optional

        raise_refusal(attempt.request, attempt.refusal)
    if attempt.state.finisher != MIDDLEWARE:
        raise PermissionDenied
    attempt.state.login_refusal = attempt.refusal
    raise LoginRefused(attempt.refusal)


def _end(attempt: Attempt, outcome: object) -> None:
    """`outcome` is the user, None, or the exception that a backend raised."""
    # A client that hangs up while its password is being hashed has still made a guess.
    if outcome is None or isinstance(outcome, PermissionDenied | asyncio.CancelledError):
        attempt.fail()
        _write_log_if_outside_request(attempt)
    elif isinstance(outcome, BaseException):
        attempt.abandon()
    else:
        attempt.succeed(outcome)


def _write_log_if_outside_request(attempt: Attempt) -> None:
    """The end of a request wakes the writer. A login from a script or a task has to do so itself."""
    if not (attempt.state.finisher or attempt.login.client):
        writer.write_due()


def _user_or_denied(user: Any) -> Any:
    if user is None:
        raise PermissionDenied  # after None, Django would have the other backends check the password again
    return user


def _other_backends() -> Iterator[tuple[str, Any]]:
    for path in settings.AUTHENTICATION_BACKENDS:
        if not isinstance(backend := load_backend(path), LoginProtectionBackend):
            yield path, backend


def _backends_accepting(request: Any, credentials: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, backend in _other_backends():
        try:
            inspect.signature(backend.authenticate, **_UNEVALUATED).bind(request, **credentials)
        except TypeError:
            continue
        yield path, backend


def _pause() -> float:
    """Seconds before the next try to reserve. They vary, so that waiting attempts do not all try at once."""
    return random.uniform(0.02, 0.08)
