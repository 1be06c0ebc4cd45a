"""The wrapper that @ratelimit puts around a view of any shape."""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from types import FunctionType
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.http import HttpRequest

from ..core.errors import LimitExceeded
from ..identity.requests import match_of
from ..limiter.admission import Respond, aadmit, admit
from ..limiter.code_limits import CodeLimit
from ..limiter.finishing import afinish, finish
from ..limiter.refusing import refuse_in_view
from ..limiter.responses import refusal_response
from ..limiter.state import MIDDLEWARE, VIEW, RequestState, begin
from ..limiter.steps import Step
from .after_view import charge_unreached
from .decision_point import decision_point
from .frameworks import is_drf_class
from .stacks import Stack, outermost_stack, stacks_on


def decorate(view: Any, limit: CodeLimit) -> Any:
    """Wraps the view. If it is a @ratelimit wrapper itself, one new wrapper has the limits of both."""
    if isinstance(view, type):
        view.dispatch = decorate(view.dispatch, limit)  # type: ignore[attr-defined]
        return view
    limit = limit.with_distinct_counter(other for stack in stacks_on(view) for other in stack.limits)
    inner = None if hasattr(view, "__self__") else outermost_stack(view)
    stack = Stack(inner.view, (limit, *inner.limits)) if inner else Stack(view, (limit,))
    wrapper = _wrapper(stack, iscoroutinefunction(view))
    if "ninja" in sys.modules and hasattr(unwrap(view), "__globals__"):
        wrapper = _with_globals(wrapper, unwrap(view).__globals__)
    wrapper = wraps(view)(wrapper)
    stack.attach(wrapper, replacing=inner)
    return wrapper


def _wrapper(stack: Stack, is_async: bool) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], HttpRequest):
            instance, request = stack.instance, args[0]
        else:
            instance, request = _instance_and_request(stack, args, kwargs)
        if getattr(instance, "view_is_async", False):  # its dispatch() returns a coroutine
            return async_wrapper(*args, **kwargs)
        state, must_finish, step, respond = _arrive(stack, instance, request)
        outcome: Any = None
        try:
            if step is None or (outcome := admit(request, state, step, respond)) is None:
                outcome = stack.view(*args, **kwargs)
            if must_finish and state.waiting:
                outcome = charge_unreached(request, state, outcome)
            return outcome
        except LimitExceeded as error:
            # If something further out finishes the request, it also makes the refusal. By then the view's
            # transaction has been rolled back.
            if not must_finish:
                raise
            return (outcome := _refusal_in_view(request, state, error))
        except BaseException as error:
            outcome = error
            raise
        finally:
            if must_finish:
                finish(state, outcome)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        instance, request = _instance_and_request(stack, args, kwargs)
        state, must_finish, step, respond = _arrive(stack, instance, request)
        outcome: Any = None
        try:
            if step is None or (outcome := await aadmit(request, state, step, respond)) is None:
                outcome = await stack.view(*args, **kwargs)
            if must_finish and state.waiting:
                outcome = await sync_to_async(charge_unreached)(request, state, outcome)
            return outcome
        except LimitExceeded as error:
            if not must_finish:
                raise
            return (outcome := await sync_to_async(_refusal_in_view)(request, state, error))
        except BaseException as error:
            outcome = error
            raise
        finally:
            if must_finish:
                await afinish(state, outcome)

    return async_wrapper if is_async else wrapper


def _with_globals(function: Callable[..., Any], names: dict[str, Any]) -> Callable[..., Any]:
    """Wraps the function in one whose globals are `names`, which are those of the view's module.

    Ninja looks up the names in a view's string annotations in the globals of its outermost wrapper.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    caller = acall if iscoroutinefunction(function) else call
    return FunctionType(caller.__code__, names, closure=caller.__closure__)


def _instance_and_request(stack: Stack, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Finds the request among a view's arguments, and the view's `self` if the view is a method."""
    first = args[0] if args else kwargs.get("request")
    if isinstance(first, HttpRequest) or isinstance(getattr(first, "_request", None), HttpRequest):
        return stack.instance, first
    return first, args[1] if len(args) > 1 else kwargs["request"]


def _arrive(stack: Stack, instance: Any, request: Any) -> tuple[RequestState, bool, Step | None, Respond]:
    """The request's state, whether this wrapper must finish it, what to decide now, and how to refuse."""
    owner = None if instance is None else type(instance)
    limits = stack.limits_for[owner]
    if not isinstance(request, HttpRequest):  # inside a DRF view, which has authenticated it
        state, step = _drf().arrive(request, limits)
        return state, False, step, _drf().raise_refusal
    state, must_finish = begin(request, VIEW)
    request.__dict__.setdefault("limited", False)
    if "auth" in request.__dict__:  # inside a Ninja operation, which has authenticated it
        state.user_is_in_auth = True
    view_class = owner or stack.view_class
    if view_class and is_drf_class(view_class):  # around a DRF view, which has yet to authenticate it
        state.waiting += limits
        _drf().decide_after_throttles(view_class)
        return state, must_finish, None, refusal_response
    if state.view is None:  # a test that calls the view itself gives its request no resolver_match
        state.view = match.func if (match := match_of(request)) else stack.wrapper
    point = decision_point(state.view, request.method, has_middleware=state.finisher == MIDDLEWARE)
    return state, must_finish, point.at_decorator(limits, state.steps), refusal_response


def _refusal_in_view(request: Any, state: RequestState, error: LimitExceeded) -> Any:
    return refusal_response(request, refuse_in_view(state, error))


def _drf() -> Any:
    from . import drf  # DRF is optional

    return drf
