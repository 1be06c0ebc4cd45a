"""A SUBJECT resolver for django-oauth-toolkit."""

from typing import Any

from django.apps import apps
from django.utils.encoding import escape_uri_path
from oauth2_provider.settings import oauth2_settings
from oauthlib.common import Request

from ..core.subjects import Subject
from ..identity.users import user_subject
from ..limiter.state import state_of


def verified_token(request: Any) -> Any:
    """The request's access token, if it is real and unexpired. `per = "api_key"` then counts by its app."""
    if (auth := getattr(request, "auth", None)) is not None:  # DRF or Ninja has authenticated the request
        return auth if isinstance(auth, apps.get_model(oauth2_settings.ACCESS_TOKEN_MODEL)) else None
    state = state_of(request)
    if not state.access_token_checked:  # checking one takes a query
        state.access_token, state.access_token_checked = _bearer_token(request), True
    return state.access_token


def subject(request: Any) -> Subject | None:
    """An application that acts for itself is `app:<client_id>`. One that acts for a user is that user."""
    token = verified_token(request)
    if token and token.user:
        return user_subject(token.user, request)
    if token and token.application:
        return Subject(f"app:{token.application.client_id}", label=token.application.name or None)
    return None


def _bearer_token(request: Any) -> Any:
    """Validates the Authorization header. The toolkit's verify_request() would also consume the body."""
    scheme, _, text = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer" or not text.isprintable():
        return None
    checked = Request(request.build_absolute_uri(escape_uri_path(request.path)))
    is_valid = oauth2_settings.OAUTH2_VALIDATOR_CLASS().validate_bearer_token(text.strip(), [], checked)
    return checked.access_token if is_valid else None
