"""A limit written in code, with @ratelimit."""

import re
from collections.abc import Iterable
from functools import cache, partial
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ..core.bounded import Bounded
from ..core.errors import RuleError
from ..core.meters import build_meter, check_cost
from ..core.rates import parse_rate
from ..core.text import digest
from ..identity.keys import Key, computed_key, parse_key
from ..policy.endpoints import as_method
from ..policy.rule import Rule

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")

# For the admin, usage() and reset(), which have no request to find them by.
named_in_code: dict[tuple[str, str, str], Rule] = {}
dotted_paths: set[str] = set()  # for the system check, as they are imported only when first needed


class Declared:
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
    ) -> None:
        self.rate, self.key, self.cost = _maybe_callable(rate), _maybe_callable(key), _maybe_callable(cost)
        self.name = name and name.lower()
        self.group = group or name
        self.block = block
        self._algorithm, self._burst = algorithm, burst
        self._key_name = key if isinstance(key, str) else _name_of(key)
        self._cost_name = _name_of(cost) if callable(cost) else cost
        listed = [method] if method is None or isinstance(method, str) else list(method)
        self.methods = () if None in listed else tuple(sorted({as_method(str(m).upper()) for m in listed}))
        self.endpoints = (self.group.lower(),) if self.group else ("default",) if rate is None else ()
        self._rules: Bounded[object, Rule] = Bounded(256)
        try:
            self._validate()
        except RuleError as error:
            raise ImproperlyConfigured(f"@ratelimit, in its {_ARGUMENTS[error.field]}: {error}") from error

    def applies_to(self, method: str) -> bool:
        return not self.methods or as_method(method) in self.methods

    def rule(self, view: str, request: Any) -> Rule | None:
        rate = self.rate(self._group_for(view), request) if callable(self.rate) else self.rate
        if rate is None:
            return None
        rate = tuple(rate) if isinstance(rate, list) else rate
        if rule := self._rules.get((view, rate)):
            return rule
        try:
            return self._rules.put((view, rate), self._build(view, rate))
        except RuleError as error:
            raise ImproperlyConfigured(f"@ratelimit on {view}, in what its rate returned: {error}") from error

    def cost_of(self, view: str, request: Any) -> int:
        return check_cost(self.cost(self._group_for(view), request)) if callable(self.cost) else self.cost

    def _group_for(self, view: str) -> str:
        """What a function is told: the group, or else the view's dotted name."""
        return self.group or view.partition(" ")[2].replace(" ", ".")

    def _build(self, view: str, rate: Any) -> Rule:
        group = self.group or f"{view} {self._cost_name}"  # views that share a group may differ in cost
        per = self._parsed_key() or computed_key(self._key_name, partial(self.key, self._group_for(view)))
        return Rule(
            name=self.name or self.group or view.partition(" ")[0],
            meter=build_meter(parse_rate(rate), self._algorithm, self._burst),
            per=per,
            endpoint=self.group or "",
            identity="" if self.name else f"{group!r} {per.text!r} {self.methods}",
        )

    def _parsed_key(self) -> Key | None:
        return None if callable(self.key) else parse_key(str(self.key))

    def _validate(self) -> None:
        self._parsed_key()
        build_meter(None, self._algorithm, self._burst)
        if not callable(self.cost):
            check_cost(self.cost)
        if self.name and not re.fullmatch(r"[-a-z0-9_]{1,50}", self.name):
            raise RuleError(
                "“%(text)s” must be up to 50 letters, digits, hyphens and underscores.",
                "name",
                text=self.name,
            )
        for method in self.methods:
            if not method.isalpha():
                raise RuleError(
                    "“%(text)s” is not an HTTP method; give a list for several.", "method", text=method
                )
        if self.rate is None and self._algorithm:
            raise RuleError("without a rate, the stored limits choose the algorithm.", "algorithm")
        if self.rate is not None and not callable(self.rate):
            rule = self._build("", self.rate)
            if self.name:
                named_in_code[rule.name, rule.counter, rule.per.text] = rule


class Applied(NamedTuple):
    """A declared limit on one view, whose short name comes first in `view`."""

    declared: Declared
    view: str


_ARGUMENTS = {"per": "key"} | {
    name: name for name in ("rate", "algorithm", "burst", "cost", "name", "method")
}
_imported = cache(import_string)


def _maybe_callable(value: Any) -> Any:
    if isinstance(value, str) and _DOTTED.fullmatch(value):
        dotted_paths.add(value)
        return lambda group, request: _imported(value)(group, request)
    return value


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.endswith("<lambda>"):  # they are all called that, so go by what this one says
        code = function.__code__
        name += digest(
            code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, str | int)], size=6
        )
    return f"{getattr(function, '__module__', '')}.{name}"
