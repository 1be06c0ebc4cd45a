"""Telling apart the functions that a project gives to @ratelimit."""

from functools import partial
from types import FunctionType
from typing import Any

from ..core.text import digest


def name_of(function: Any) -> str:
    """A name that is the same in every worker. Stored quota counters go by it, so it must never change."""
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.endswith("<lambda>"):  # every lambda has this name, so its code tells it apart
        code = function.__code__
        constants = [each for each in code.co_consts if isinstance(each, str | int)]
        name += digest(code.co_code, code.co_names, constants, size=6)
    return f"{getattr(function, '__module__', '')}.{name}"


def same_function(one: Any, other: Any) -> bool:
    """Whether two functions have the same name and have captured the same values. Others compare as usual."""
    return bool(_identity(one) == _identity(other))


def _identity(function: Any) -> object:
    if isinstance(function, partial):
        return _identity(function.func), function.args, function.keywords
    if isinstance(function, FunctionType):
        return name_of(function), function.__closure__, function.__defaults__, function.__kwdefaults__
    return function
