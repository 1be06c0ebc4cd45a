"""Telling apart the functions that a project gives to @ratelimit."""

import dis
import re
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from ..core.text import digest

_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")


def name_of(function: Any) -> str:
    """A name that is the same in every worker, and under every version of Python.

    Stored quota counters go by it, so it must never change.
    """
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.endswith("<lambda>"):  # every lambda has this name, so the words in its code tell it apart
        name = re.sub(r"<(list|set|dict)comp>\.", "", name)  # from Python 3.12 on they are no scope
        name += digest(*sorted(set(_words_in(function.__code__))), size=6)
    return f"{getattr(function, '__module__', '')}.{name}"


def former_name_of(function: Any) -> str:
    """Versions 0.1 and 0.2 named a lambda by its bytecode, and have stored usage under that name."""
    function = getattr(function, "func", function)
    if not getattr(function, "__qualname__", "").endswith("<lambda>"):
        return name_of(function)
    code = function.__code__
    constants = [each for each in code.co_consts if isinstance(each, str | int)]
    suffix = digest(code.co_code, code.co_names, constants, size=6)
    return f"{function.__module__}.{function.__qualname__}{suffix}"


def same_function(one: Any, other: Any) -> bool:
    """Whether two functions have the same code and have captured the same values. Others compare as usual."""
    return bool(_identity(one) == _identity(other))


def _words_in(code: CodeType) -> Iterator[str]:
    """Its names, strings and whole numbers, which stay the same when Python's bytecode changes."""
    yield from code.co_names
    for constant in _flattened(code.co_consts):
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant
    # From Python 3.14 on, small numbers are not among the constants, and unused ones may be.
    loads = [each for each in dis.get_instructions(code) if each.opname in _LOADS]
    yield from (str(value) for value in _flattened(each.argval for each in loads) if type(value) is int)


def _flattened(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, slice):
            yield from (value.start, value.stop, value.step)
        elif isinstance(value, tuple | frozenset):
            yield from _flattened(value)
        else:
            yield value


def _identity(function: Any) -> object:
    if isinstance(function, partial):
        return _identity(function.func), function.args, function.keywords
    if isinstance(function, FunctionType):
        return former_name_of(function), function.__closure__, function.__defaults__, function.__kwdefaults__
    return function
