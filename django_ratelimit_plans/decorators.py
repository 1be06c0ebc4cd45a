"""@ratelimit, for every shape of view."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import unwrap
from typing import Any, TypeVar, overload

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from .limiter.admission import admit, aenter, enter
from .limiter.closing import aclose, close
from .limiter.declared import Applied, Declared
from .limiter.visit import claim, visit_of
from .responses import refuse

View = TypeVar("View", bound=Callable[..., Any])
Computed = Callable[[str, Any], Any]


class RateLimit:
    ALL = (None,)
    UNSAFE = ("POST", "PUT", "PATCH", "DELETE")

    @overload
    def __call__(self, view: View, /) -> View: ...

    @overload
    def __call__(
        self,
        rate: str | tuple[int, int] | Computed | None = None,
        *,
        key: str | Computed = "subject",
        group: str | None = None,
        name: str | None = None,
        method: str | Iterable[str | None] = ALL,
        block: bool = True,
        algorithm: str | None = None,
        burst: int | None = None,
        cost: int | str | Computed = 1,
    ) -> Callable[[View], View]: ...

    def __call__(self, *positional: Any, **options: Any) -> Any:
        """Limits a view. Used bare, it applies the caller's plan as for the endpoint "default"."""
        if positional and callable(positional[0]):
            if options or positional[1:]:
                raise ImproperlyConfigured("@ratelimit: give a function that computes the rate as rate=...")
            return self()(positional[0])
        declared = Declared(*positional, **options)
        return lambda view: _decorate(view, declared)


ratelimit = RateLimit()


class Guard:
    """The limits of decorators that sit directly on one another, which are decided together."""

    def __init__(self, view: Callable[..., Any], declared: tuple[Declared, ...]) -> None:
        self.view, self.declared = view, declared
        self.wrapper: object = None
        innermost = unwrap(view, stop=lambda layer: hasattr(layer, "func"))
        self._instance = getattr(
            getattr(innermost, "func", innermost), "__self__", None
        )  # method_decorator's
        self._class = getattr(view, "view_class", None) or getattr(view, "cls", None)
        self._applied: dict[type | None, list[Applied]] = {}

    def applied(self, instance: object = None) -> list[Applied]:
        """An inherited method is shared by many classes, and each has counters of its own."""
        kind = self._class if instance is None else type(instance)
        if kind not in self._applied:
            named: Any = kind or (self.view if hasattr(self.view, "__qualname__") else type(self.view))
            method = "" if instance is None else getattr(self.view, "__name__", "")
            view = f"{named.__name__} {named.__module__}.{named.__qualname__} {method}".rstrip()
            self._applied[kind] = [Applied(declared, view) for declared in self.declared]
        return self._applied[kind]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        instance, request = self._split(args, kwargs)
        if getattr(instance, "view_is_async", False):  # its dispatch() is plain, and returns a coroutine
            return self.acall(args, kwargs)
        applied = self.applied(instance)
        if not isinstance(request, HttpRequest):
            _drf().enforce(request, applied)
            return self.view(*args, **kwargs)
        outermost = claim(request)
        outcome: Any = None
        try:
            if self._defer(request, instance):
                outcome = _after_drf(request, self.view(*args, **kwargs))
            elif (refusal := enter(request, applied)) is not None:
                outcome = refuse(request, refusal)
            else:
                outcome = self.view(*args, **kwargs)
            return outcome
        except BaseException as error:
            outcome = error
            raise
        finally:
            if outermost:
                close(request, outcome)

    async def acall(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        instance, request = self._split(args, kwargs)
        applied = self.applied(instance)
        if not isinstance(request, HttpRequest):
            await sync_to_async(_drf().enforce)(request, applied)
            return await self.view(*args, **kwargs)
        outermost = claim(request)
        outcome: Any = None
        try:
            if self._defer(request, instance):
                outcome = await sync_to_async(_after_drf)(request, await self.view(*args, **kwargs))
            elif (refusal := await aenter(request, applied)) is not None:
                outcome = await sync_to_async(refuse)(request, refusal)
            else:
                outcome = await self.view(*args, **kwargs)
            return outcome
        except BaseException as error:
            outcome = error
            raise
        finally:
            if outermost:
                await aclose(request, outcome)

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        first = args[0] if args else kwargs.get("request")
        if isinstance(first, HttpRequest) or isinstance(getattr(first, "_request", None), HttpRequest):
            return self._instance, first
        return first, args[1] if len(args) > 1 else kwargs["request"]

    def _defer(self, request: HttpRequest, instance: object) -> bool:
        """DRF has yet to authenticate, so the limits wait for its throttling step."""
        kind = self._class if instance is None else type(instance)
        if kind is None or not is_drf(kind):
            return False
        _drf().enforce_deferred_in(kind)
        visit_of(request).deferred += self.applied(instance)
        return True


def guard_of(view: Any) -> Guard | None:
    """Only if the decorator is outermost: wraps() copies the attribute to whatever is put around it."""
    view = getattr(view, "__func__", view)
    guard: Guard | None = getattr(view, "_ratelimit_guard", None)
    return guard if guard and guard.wrapper is view else None


def is_drf(kind: object) -> bool:
    views = sys.modules.get("rest_framework.views")
    return bool(views and isinstance(kind, type) and issubclass(kind, views.APIView))


def _decorate(view: Any, declared: Declared) -> Any:
    if isinstance(view, type):
        view.dispatch = _decorate(view.dispatch, declared)  # type: ignore[attr-defined]
        return view
    inner = guard_of(view) if not hasattr(view, "__self__") else None
    guard = Guard(inner.view, (declared, *inner.declared)) if inner else Guard(view, (declared,))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await guard.acall(args, kwargs)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return guard.call(args, kwargs)

    chosen: Any = wraps(view)(async_wrapper if iscoroutinefunction(view) else wrapper)
    guard.wrapper, chosen._ratelimit_guard = chosen, guard
    return chosen


def _after_drf(request: HttpRequest, response: Any) -> Any:
    """DRF turned the request away before its throttling step; it counts all the same."""
    visit = visit_of(request)
    if visit.deferred and response.status_code in (401, 403):
        refusal, _ = admit(request, visit.deferred, _drf().groups_of(request.resolver_match))
        return response if refusal is None else refuse(request, refusal)
    return response


def _drf() -> Any:
    from . import throttling  # it imports DRF

    return throttling
