"""The usage endpoint as a plain view. billing/usage_view.py has how it works."""

from .billing.usage_view import usage_view

__all__ = ["usage_view"]
