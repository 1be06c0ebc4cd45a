"""LoginProtectionBackend: reserves an attempt, lets the other backends check it, and settles it."""

import asyncio
import inspect
import random
import time
from collections.abc import Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY, load_backend
from django.contrib.auth.signals import user_logged_in
from django.core.exceptions import BadRequest, PermissionDenied
from django.dispatch import receiver
from django.views.decorators.debug import sensitive_variables

from .conf import conf
from .core.decision import Decision
from .decorators import is_drf
from .login.attempt import Attempt
from .login.names import name_in
from .models import buffers


class LoginRefused(BadRequest):
    """The middleware turns it into the 429. Django would take a PermissionDenied for a wrong password."""

    def __init__(self, refusal: Decision) -> None:
        super().__init__("Too many failed logins.")
        self.refusal = refusal


class LoginProtectionBackend:
    @sensitive_variables()
    def authenticate(self, request: Any, **credentials: Any) -> Any:
        if (attempt := _attempt(request, credentials)) is None:
            return None
        while not _reserve(attempt):
            time.sleep(_pause())
        outcome = None
        try:
            for path, backend in _accepting(request, credentials):
                if (outcome := _from(path, backend.authenticate(request, **credentials))) is not None:
                    break
        except BaseException as error:
            outcome = error
            raise
        finally:
            _settle(attempt, outcome)
        return _verdict(outcome)

    @sensitive_variables()
    async def aauthenticate(self, request: Any, **credentials: Any) -> Any:
        if (attempt := _attempt(request, credentials)) is None:
            return None
        while not await sync_to_async(_reserve)(attempt):
            await asyncio.sleep(_pause())
        outcome = None
        try:
            for path, backend in _accepting(request, credentials):
                check = getattr(backend, "aauthenticate", None) or sync_to_async(backend.authenticate)
                if (outcome := _from(path, await check(request, **credentials))) is not None:
                    break
        except BaseException as error:
            outcome = error
            raise
        finally:
            await sync_to_async(_settle)(attempt, outcome)
        return _verdict(outcome)

    def get_user(self, user_id: Any) -> Any:
        """For a session that names this backend, as one from force_login() does at first."""
        return next(
            (backend.get_user(user_id) for _, backend in _others() if hasattr(backend, "get_user")), None
        )

    async def aget_user(self, user_id: Any) -> Any:
        return await sync_to_async(self.get_user)(user_id)


@receiver(user_logged_in)
def restore_backend(request: Any, user: Any, **kwargs: object) -> None:
    """Django has put our path in the session. The real one lets the session outlive this app."""
    path = getattr(request, "session", {}).get(BACKEND_SESSION_KEY)
    if path in settings.AUTHENTICATION_BACKENDS and isinstance(load_backend(path), LoginProtectionBackend):
        first = next((other for other, backend in _others() if hasattr(backend, "get_user")), path)
        user.backend = request.session[BACKEND_SESSION_KEY] = getattr(user, "_ratelimit_backend", first)


def _attempt(request: Any, credentials: dict[str, Any]) -> Attempt | None:
    """None where there is nothing to guess at, as with REMOTE_USER; Django then asks the others itself."""
    name = name_in(credentials)
    if not conf().enabled or not (name or "password" in credentials):
        return None
    # Only a hash goes further: an error report would show the arguments of a function run in a thread.
    guess = hash((name, *sorted(str(value) for value in credentials.values() if str(value) != name)))
    return Attempt(request, name, guess if "password" in credentials else None)


def _reserve(attempt: Attempt) -> bool:
    # One request may try the same guess twice, as an email and then as a username. It is one guess.
    if attempt.guess in attempt.state.get("_ratelimit_guesses", ()):
        return True
    if not attempt.reserve():
        return False
    if attempt.refusal is None:
        return True
    if not attempt.state:
        buffers.settle()  # no response will end, to have the log written
    if is_drf(type(getattr(attempt.request, "parser_context", {}).get("view"))):
        from .throttling import refusal_in_drf

        raise refusal_in_drf(attempt.request, attempt.refusal)
    if attempt.state.get("_ratelimit_claimed") != "middleware":
        raise PermissionDenied
    attempt.state["_ratelimit_login"] = attempt
    raise LoginRefused(attempt.refusal)


def _settle(attempt: Attempt, outcome: object) -> None:
    # Hanging up while the hash runs must not make a guess free.
    if outcome is None or isinstance(outcome, PermissionDenied | asyncio.CancelledError):
        attempt.fail()
        if not attempt.state:
            buffers.settle()
        elif attempt.guess is not None:
            attempt.state.setdefault("_ratelimit_guesses", set()).add(attempt.guess)
    elif isinstance(outcome, BaseException):
        attempt.abandon()
    else:
        attempt.succeed(outcome)


def _verdict(user: Any) -> Any:
    if user is None:
        raise PermissionDenied  # or Django would have the other backends check the password again
    return user


def _from(path: str, user: Any) -> Any:
    if user is not None:
        user._ratelimit_backend = path
    return user


def _others() -> Iterator[tuple[str, Any]]:
    for path in settings.AUTHENTICATION_BACKENDS:
        if not isinstance(backend := load_backend(path), LoginProtectionBackend):
            yield path, backend


def _accepting(request: Any, credentials: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, backend in _others():
        try:
            inspect.signature(backend.authenticate).bind(request, **credentials)
        except TypeError:
            continue
        yield path, backend


def _pause() -> float:
    return random.uniform(0.02, 0.08)
