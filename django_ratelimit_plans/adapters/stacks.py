"""Stack: the @ratelimit decorators on a view, in a form that a DecisionPoint can find and read."""

from collections.abc import Callable
from functools import lru_cache
from inspect import unwrap
from itertools import count
from typing import Any

from ..limiter.code_limits import BoundLimit, CodeLimit, ViewName
from .frameworks import class_of, function_of, is_ninja_view

# wraps() and method_decorator() copy a function's attributes to what they put around it. So each stack gets
# an attribute of its own, which lets the stacks inside be found from outside.
_PREFIX = "_ratelimit_stack_"
_OUTERMOST = "_ratelimit_outermost"
_numbers = count()

Limits = tuple[BoundLimit, ...]


class Stack:
    """Decorators that sit directly on one another. Their limits are decided together, in one store call."""

    def __init__(self, view: Callable[..., Any], limits: tuple[CodeLimit, ...]) -> None:
        self.view = view  # what is under the decorators
        self.limits = limits  # the outermost first
        self.view_class = class_of(view)
        # method_decorator() decorates a partial of the bound method, afresh for each request.
        innermost = unwrap(view, stop=lambda layer: hasattr(layer, "func"))
        self.instance = getattr(getattr(innermost, "func", innermost), "__self__", None)
        # Ninja's decorate_view() decorates a method that all operations share.
        self._ninja_function = vars(self.instance)["view_func"] if is_ninja_view(self.instance) else None
        self.wrapper: object = None
        self.number = next(_numbers)
        self._attribute = f"{_PREFIX}{id(limits[0])}"
        self.limits_for = _ByOwner(self)

    def attach(self, wrapper: Any, replacing: "Stack | None") -> None:
        self.wrapper = wrapper
        if replacing:
            del vars(wrapper)[replacing._attribute]
        vars(wrapper).update({self._attribute: self, _OUTERMOST: self})

    def bind(self, owner: type | None, method_name: str) -> Limits:
        owner = None if self._ninja_function else owner
        named: Any = self._ninja_function or owner or self.view_class or self.view
        if not hasattr(named, "__qualname__"):  # a partial, or an object that can be called
            named = type(named)
        view = ViewName(
            named.__name__, f"{named.__module__}.{named.__qualname__}", method_name if owner else ""
        )
        return tuple(limit.bind(view) for limit in self.limits)


class _ByOwner(dict[type | None, Limits]):
    """A stack's limits, by the class whose method is the view. Each subclass gets counters of its own."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def __missing__(self, owner: type | None) -> Limits:
        return self.setdefault(owner, self._stack.bind(owner, getattr(self._stack.view, "__name__", "")))


def outermost_stack(view: Any) -> Stack | None:
    """The view's stack, or None if another decorator is around it, since that one must run first."""
    view = getattr(view, "__func__", view)
    stack: Stack | None = getattr(view, _OUTERMOST, None)
    return stack if stack and stack.wrapper is view else None


def stacks_on(view: Any) -> list[Stack]:
    """Every stack on the view, from the outside in."""
    stacks = [value for name, value in getattr(view, "__dict__", {}).items() if name.startswith(_PREFIX)]
    return sorted(stacks, key=lambda stack: -stack.number)


def limits_on(function: Any, owner: type | None = None) -> list[Limits]:
    """The limits of each stack on the function. `owner` is the class, if the function is a method."""
    return [stack.bind(owner, getattr(function, "__name__", "")) for stack in stacks_on(function)]


@lru_cache(maxsize=4096)
def limits_of_handler(handler: Any, owner: type) -> Limits:
    """The limits of a DRF handler's outermost stack, which go in one store call with the stored limits."""
    if stack := outermost_stack(handler):
        return stack.limits_for[owner]
    return stack.limits_for[None] if (stack := outermost_stack(function_of(handler))) else ()
