"""Limits that are written in code, with @ratelimit.

A CodeLimit has one decorator's arguments, and a BoundLimit is that limit on one view. A limit that has no
`name=` names its counters after its view and its key and cost functions, so this module also gives functions
names that are stable.
"""

import dis
import re
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ..conf import as_sync
from ..core.bounded import BoundedDict
from ..core.errors import RuleError
from ..core.rates import parse_rate
from ..core.specs import build_spec, check_cost, parse_statuses
from ..core.text import digest
from ..identity.keys import computed_key, parse_key
from ..identity.requests import as_method
from .rule import CodeRule, Rule, dotted_paths, register_named_rule

_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
_DOTTED_PATH = re.compile(r"[A-Za-z_]\w*(\.\w+)+")


class ViewName(NamedTuple):
    short: str = ""
    dotted: str = ""
    method: str = ""  # if the view is a method of a class

    def __str__(self) -> str:
        """Stored quota counters are named by this text, so it must never change."""
        return " ".join(filter(None, self))


class CodeLimit:
    """The arguments of one @ratelimit(...), checked."""

    def __init__(
        self,
        rate: Any = None,
        *,
        key: Any = "subject",
        group: str | None = None,
        name: str | None = None,
        method: str | Iterable[str | None] | None = None,
        block: bool = True,
        algorithm: str | None = None,
        burst: int | None = None,
        cost: Any = 1,
        refund_on: str | int | Iterable[str | int] = "",
    ) -> None:
        for argument, value, kind, words in (
            ("name", name, str, "text"),
            ("group", group, str, "text"),
            ("method", method, Iterable, "a method or a list of them"),
            ("refund_on", refund_on, Iterable | int, "a status or a list of them"),
        ):
            if value is not None and not isinstance(value, kind):
                raise ImproperlyConfigured(
                    f"@ratelimit, in its {argument}: it must be {words}, not {value!r}."
                )
        self.rate, self.key, self.cost = _resolved(rate), _resolved(key), _resolved(cost)
        self.name = name and name.lower()
        self.group = group or name
        self.block = block
        self.algorithm, self.burst = algorithm, burst
        listed = [method] if method is None or isinstance(method, str) else list(method)
        self.methods = () if None in listed else tuple(sorted({as_method(str(m).upper()) for m in listed}))
        self.endpoints = (self.group.lower(),) if self.group else ("default",) if rate is None else ()
        self.is_computed = any(map(callable, (self.rate, self.key, self.cost)))
        self._key_name = name_of(key) if callable(key) else key
        self._cost_name = name_of(cost) if callable(cost) else cost
        self._former_key, self._former_cost = (
            former_name_of(each) if callable(each) else each for each in (key, cost)
        )
        self._duplicate_number = 0  # see with_distinct_counter()
        self._duplicates: dict[int, CodeLimit] = {}
        self._bound: BoundedDict[ViewName, BoundLimit] = BoundedDict(4096)
        try:
            statuses = [refund_on] if isinstance(refund_on, str | int) else refund_on or ()
            self.refund_on = parse_statuses(",".join(map(str, statuses)))
            self._validate()
            fixed = (
                None if self.rate is None or callable(self.rate) else self.build_rule(ViewName(), self.rate)
            )
        except RuleError as error:
            argument = "key" if error.field == "per" else error.field
            raise ImproperlyConfigured(f"@ratelimit, in its {argument}: {error}") from error
        if fixed and self.name:
            register_named_rule(fixed)

    def applies_to(self, method: str) -> bool:
        return not self.methods or as_method(method) in self.methods

    def bind(self, view: ViewName) -> "BoundLimit":
        return self._bound.get(view) or self._bound.put(view, BoundLimit(self, view))

    def with_distinct_counter(self, inner: Iterable["CodeLimit"]) -> "CodeLimit":
        """This limit, or a numbered copy if it would wrongly share a counter with one that it is stacked on.

        Counters are named after key and cost functions, and `by("team")` has the same name as `by("user")`.
        """
        taken = [other._duplicate_number for other in inner if self._collides_with(other)]
        if not taken:
            return self
        number = max(taken) + 1
        if number not in self._duplicates:  # method_decorator asks again on every request
            duplicate = copy(self)
            duplicate._duplicate_number, duplicate._bound = number, BoundedDict(4096)
            self._duplicates[number] = duplicate
        return self._duplicates[number]

    def build_rule(self, view: ViewName, rate: Any) -> Rule:
        per = (
            computed_key(self._key_name, partial(as_sync(self.key), self.group_for(view)))
            if callable(self.key)
            else parse_key(str(self.key))
        )
        number = f" {self._duplicate_number}" if self._duplicate_number else ""
        code_id = self._code_id(view, per.text, self._cost_name) + number
        former = self._code_id(view, self._former_key if callable(self.key) else per.text, self._former_cost)
        return Rule(
            name=self.name or self.group or view.short,
            spec=build_spec(parse_rate(rate), self.algorithm, self.burst),
            per=per,
            endpoint=self.group or "",
            refund_on=self.refund_on,
            blocks=self.block,
            code_id=code_id,
            # Version 0.1 had no numbers.
            former_code_ids=tuple(each for each in (former + number, former) if each != code_id),
        )

    def _code_id(self, view: ViewName, key_name: str, cost_name: object) -> str:
        """Stored quota counters are named by this text, so it must never change."""
        group = self.group or f"{view} {cost_name}"  # views that share a group may differ in cost
        return "" if self.name else f"{group!r} {key_name!r} {self.methods}"

    def group_for(self, view: ViewName) -> str:
        """The first argument of a rate, key or cost function: the group, or else the view's dotted name."""
        return self.group or ".".join(filter(None, [view.dotted, view.method]))

    def _collides_with(self, other: "CodeLimit") -> bool:
        """Whether the two limits would get one counter, although they count different things."""
        if self.name or other.name or self.rate is None or other.rate is None:
            return False
        same_cost = bool(self.group) or _identity(self.cost) == _identity(other.cost)
        if same_cost and _identity(self.key) == _identity(other.key) and self.refund_on == other.refund_on:
            return False
        if callable(self.rate) or callable(other.rate):  # a computed rate may come to any window
            return self._names() == other._names()
        mine, theirs = parse_rate(self.rate), parse_rate(other.rate)
        return bool(mine and theirs and mine.seconds == theirs.seconds) and self._names() == other._names()

    def _names(self) -> tuple[object, ...]:
        return self.group or self._cost_name, self._key_name, self.methods

    def _validate(self) -> None:
        if not callable(self.key):
            parse_key(str(self.key))
        build_spec(None, self.algorithm, self.burst)
        if not callable(self.cost):
            check_cost(self.cost)
        if self.name and not re.fullmatch(r"[-a-z0-9_]{1,50}", self.name):
            message = "“%(text)s” must be up to 50 letters, digits, hyphens and underscores."
            raise RuleError(message, "name", text=self.name)
        for method in self.methods:
            if not method.isalpha():
                raise RuleError(
                    "“%(text)s” is not an HTTP method; give a list for several.", "method", text=method
                )
        if self.rate is None and self.algorithm:
            raise RuleError("without a rate, the stored limits choose the algorithm.", "algorithm")
        if self.rate is None and self.refund_on:
            raise RuleError("without a rate, the stored limits say what is refunded.", "refund_on")


class BoundLimit:
    """A CodeLimit on one view."""

    def __init__(self, limit: CodeLimit, view: ViewName) -> None:
        self.limit = limit
        self.view = view
        self._rate, self._cost = as_sync(limit.rate), as_sync(limit.cost)
        self._rules: BoundedDict[object, Rule] = BoundedDict(256)  # by rate

    def cost(self, request: Any) -> int:
        cost = self._cost
        return check_cost(cost(self.limit.group_for(self.view), request) if callable(cost) else cost)

    def code_rule(self, request: Any, cost: int) -> CodeRule | None:
        """None if the decorator has no rate, or its function gives none for this request."""
        rate = self._rate
        if callable(rate):
            rate = rate(self.limit.group_for(self.view), request)
        if rate is None:
            return None
        rate = tuple(rate) if isinstance(rate, list) else rate
        try:
            rule = self._rules.get(rate) or self._rules.put(rate, self.limit.build_rule(self.view, rate))
        except RuleError as error:
            raise ImproperlyConfigured(
                f"@ratelimit on {self.view.dotted}, in what its rate returned: {error}"
            ) from error
        return CodeRule(rule, cost)


def name_of(function: Any) -> str:
    """A name for the function that is the same in every worker, and under every version of Python.

    Stored quota counters are named by it, so it must never change.
    """
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.endswith("<lambda>"):  # every lambda has this name, so the words in its code tell it apart
        name = re.sub(r"<(list|set|dict)comp>\.", "", name)  # Python 3.12 leaves these out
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


def _words_in(code: CodeType) -> Iterator[str]:
    """The code's names, strings and whole numbers, which stay the same when Python's bytecode changes."""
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
    """A value that is equal for functions which have the same code and have captured the same values."""
    if isinstance(function, partial):
        return _identity(function.func), function.args, function.keywords
    if isinstance(function, FunctionType):
        return former_name_of(function), function.__closure__, function.__defaults__, function.__kwdefaults__
    return function


@cache
def _imported(path: str) -> Any:
    return as_sync(import_string(path))


def _resolved(value: Any) -> Any:
    """A dotted path becomes a function that imports it on first use, as its module may import the view."""
    if isinstance(value, str) and _DOTTED_PATH.fullmatch(value):
        dotted_paths.add(value)
        return partial(_call_by_path, value)
    return value


def _call_by_path(path: str, group: str, request: Any) -> Any:
    return _imported(path)(group, request)
