"""What one request says about its sender, worked out only when a limit needs it."""

import logging
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from ..conf import conf
from .address import Address, client_of
from .subject import Subject, plain_subject, user_subject

logger = logging.getLogger("django_ratelimit_plans")


class Caller:
    """`request` is Django's or DRF's. Without `identify` it is not authenticated, and we do not guess."""

    __slots__ = ("_address", "_client", "_subject", "identify", "request")

    def __init__(self, request: Any, identify: bool = True, subject: Subject | None = None) -> None:
        self.request = request
        self.identify = identify
        self._address: Address | None = None
        self._client = ""
        self._subject = subject

    @property
    def client(self) -> str:
        """The address as a subject id."""
        if not self._client:
            self._address, self._client = client_of(self.request.META)
        return self._client

    @property
    def address(self) -> Address | None:
        return self._address if self.client else None

    @property
    def user(self) -> Any:
        if not self.identify:
            return None
        user = self.request.__dict__.get("_ratelimit_user") or getattr(self.request, "user", None)
        try:
            return user if user is not None and user.is_authenticated else None
        except DatabaseError:  # loading the session; the view may well not need it
            logger.warning("Cannot load the request's user, so it is limited by its address.")
            return None

    @property
    def subject(self) -> Subject:
        if self._subject is None:
            self._subject = self._resolve()
        return self._subject

    def _resolve(self) -> Subject:
        resolver = conf().subject
        found = resolver(self.request) if resolver and self.identify else None
        if isinstance(found, Subject):
            return found
        if found is not None:
            raise ImproperlyConfigured(
                f"RATELIMIT_PLANS['SUBJECT'] must return a Subject or None, not {found!r}."
            )
        user = self.user
        return plain_subject(self.client, None) if user is None else user_subject(user)
