"""A SUBJECT resolver for djangorestframework-api-key."""

from contextlib import suppress
from typing import Any

from rest_framework_api_key.models import APIKey
from rest_framework_api_key.permissions import KeyParser

from ..identity.subject import Subject
from ..limiter.visit import state_of


def verified_key(request: Any, model: Any = APIKey) -> Any:
    """The request's key, if it is real, unrevoked and unexpired. `per = "api_key"` then counts by it."""
    state = state_of(request)
    if "_ratelimit_api_key" not in state:
        text, key = KeyParser().get(request), None
        if text and len(text) <= 200 and text.isprintable():
            with suppress(model.DoesNotExist):
                key = model.objects.get_from_key(text)
        state["_ratelimit_api_key"] = None if key is None or key.has_expired else key
    key = state["_ratelimit_api_key"]
    state["ratelimit_api_key"] = key and key.prefix
    return key


def subject(request: Any) -> Subject | None:
    """Each key is a subject of its own, `key:<prefix>`. A made-up key is nobody."""
    key = verified_key(request)
    return key and Subject(f"key:{key.prefix}", label=key.name)
