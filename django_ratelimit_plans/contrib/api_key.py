"""A SUBJECT resolver for djangorestframework-api-key."""

from contextlib import suppress
from typing import Any

from rest_framework_api_key.models import APIKey
from rest_framework_api_key.permissions import KeyParser

from ..core.subjects import Subject
from ..limiter.state import state_of


def verified_key(request: Any, model: Any = APIKey) -> Any:
    """The request's key, if it is real, unrevoked and unexpired. `per = "api_key"` then counts by it."""
    state = state_of(request)
    if not state.api_key_checked:  # checking one takes a query and a hash
        text, key = KeyParser().get(request), None
        if text and len(text) <= 200 and text.isprintable():
            with suppress(model.DoesNotExist):
                key = model.objects.get_from_key(text)
        state.api_key, state.api_key_checked = None if key is None or key.has_expired else key, True
    return state.api_key


def subject(request: Any) -> Subject | None:
    """Each key is a subject of its own, `key:<prefix>`. A made-up key is nobody."""
    key = verified_key(request)
    return key and Subject(f"key:{key.prefix}", label=key.name)
