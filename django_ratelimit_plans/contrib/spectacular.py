"""For drf-spectacular: a schema class that documents the refusals and the RateLimit headers."""

from typing import Any

from drf_spectacular import openapi

from ..adapters.drf import PlanThrottle
from ..adapters.stacks import stacks_on
from ..conf import conf

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_DRAFT = {
    "RateLimit": ("The limit that is nearest exhaustion: what is left, and when it resets.", _TEXT),
    "RateLimit-Policy": ("The limits that apply, with their windows in seconds.", _TEXT),
}
_HEADERS = {
    "draft-7": _DRAFT,
    "draft-10": _DRAFT,
    "draft-12": _DRAFT,
    "x-ratelimit": {
        "X-RateLimit-Limit": ("The limit that is nearest exhaustion.", _NUMBER),
        "X-RateLimit-Remaining": ("What is left of it.", _NUMBER),
        "X-RateLimit-Reset": ("When it resets, in seconds since the epoch.", _NUMBER),
    },
}
_RETRY = {"Retry-After": ("The seconds after which the same request will pass.", _NUMBER)}
# Staff can cause any of these refusals by editing the rules, so all are documented whatever the rules are.
# The flag says whether the response has the RateLimit headers.
_REFUSALS = {
    "402": ("A quota is spent, and more must be bought.", True),
    "403": ("The caller is blocked or banned.", False),
    "429": ("Too many requests.", True),
    "503": ("The service is too busy, or cannot check its limits.", False),
}
_BODY = {
    **dict.fromkeys(("error", "message", "detail", "limit_name", "limit_kind"), _TEXT),
    "retry_after": _NUMBER,
}


class AutoSchema(openapi.AutoSchema):
    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if not operation or not self._is_limited():
            return operation
        headers = {name: header for style in conf().headers for name, header in _HEADERS[style].items()}
        responses = operation["responses"]
        for status, response in responses.items() if headers else ():
            if status.startswith("2"):
                response["headers"] = {**_described(headers), **response.get("headers", {})}
        for status, (description, has_limit) in _REFUSALS.items():
            own_headers = _RETRY | headers if has_limit else _RETRY
            refusal = {"description": description, "headers": _described(own_headers)}
            # With a RESPONSE function, the body of a 429 is the project's own and is not known here.
            if not (status == "429" and conf().response):
                body = {"type": "object", "properties": {name: dict(kind) for name, kind in _BODY.items()}}
                refusal["content"] = {"application/json": {"schema": body}}
            responses.setdefault(status, refusal)
        return operation

    def _is_limited(self) -> bool:
        handlers = (getattr(self.view, name, None) for name in ("dispatch", self.method.lower()))
        is_throttled = any(isinstance(each, PlanThrottle) for each in self.view.get_throttles())
        return is_throttled or any(map(stacks_on, handlers))


def _described(headers: dict[str, Any]) -> dict[str, Any]:
    return {name: {"description": text, "schema": dict(kind)} for name, (text, kind) in headers.items()}
