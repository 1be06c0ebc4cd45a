"""@ratelimit. limiter/code_limits.py checks its arguments, and adapters/decorating.py wraps the view."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from django.core.exceptions import ImproperlyConfigured

from .adapters.decorating import decorate
from .limiter.code_limits import CodeLimit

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
        refund_on: str | int | Iterable[str | int] = "",
    ) -> Callable[[View], View]: ...

    def __call__(self, *positional: Any, **options: Any) -> Any:
        """Limits a view. Used bare, it applies the caller's plan as for the endpoint "default"."""
        if positional and callable(positional[0]):
            if options or positional[1:]:
                raise ImproperlyConfigured("@ratelimit: give a function that computes the rate as rate=...")
            return self()(positional[0])
        limit = CodeLimit(*positional, **options)
        return lambda view: decorate(view, limit)


ratelimit = RateLimit()
