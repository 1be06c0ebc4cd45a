"""What the project's @ratelimit decorators have declared, for code that has no request to find them by."""

from typing import Any

from django.conf import settings
from django.urls import get_resolver

from .rule import Rule

_named_rules: dict[object, Rule] = {}
dotted_paths: set[str] = set()  # a system check imports these, which requests do only when they need them


def register_named_rule(rule: Rule) -> None:
    _named_rules[rule.name, rule.spec, rule.per.text] = rule


def named_rules() -> list[Rule]:
    """The limits in code that have a name and a fixed rate. Only these can be found without a request."""
    import_views()
    return list(_named_rules.values())


def import_views() -> list[Any]:
    """Returns the root URL patterns. Importing the views is what declares their limits."""
    return list(get_resolver().url_patterns) if getattr(settings, "ROOT_URLCONF", None) else []
