"""Which framework a view belongs to, told without importing DRF or Ninja, which are optional."""

import sys
from typing import Any


def is_drf_class(kind: object) -> bool:
    views = sys.modules.get("rest_framework.views")
    return bool(views and isinstance(kind, type) and issubclass(kind, views.APIView))


def is_drf_view(view: Any) -> bool:
    """`view` is what as_view() returned."""
    return is_drf_class(getattr(view, "cls", None))


def is_in_drf_view(request: Any) -> bool:
    return is_drf_class(type(getattr(request, "parser_context", {}).get("view")))


def is_ninja_view(view: Any) -> bool:
    return getattr(view, "__module__", "") == "ninja.operation"


def class_of(view: Any) -> Any:
    """The class whose as_view() returned `view`, or None."""
    return getattr(view, "view_class", None) or getattr(view, "cls", None)
