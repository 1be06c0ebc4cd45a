"""Who sent a request. Each fact is worked out only when a limit needs it."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError
from django.utils.functional import cached_property

from ..conf import conf
from ..core.addresses import UNKNOWN_CLIENT, address_in
from ..core.errors import logger
from ..core.keys import CUSTOMER_KEYS
from ..core.subjects import Subject, is_user_id
from .requests import Client, client_of
from .users import cached_subject, id_of_user, in_tenant, user_subject


class Credentials:
    """What an integration has found out about a request's sender. RequestState inherits these."""

    user_is_in_auth = False  # Ninja leaves request.user alone, and sets request.auth
    api_key: Any = None  # the row of djangorestframework-api-key that contrib/api_key.py verified
    api_key_checked = False
    access_token: Any = None  # the token of django-oauth-toolkit that contrib/oauth2.py verified
    access_token_checked = False


class Caller:
    """The sender of one request, which is Django's or DRF's.

    `identified` is False where credentials were sent but never checked, as on a path that has no view. Such a
    caller is known by its address alone, since a guess at its user could charge the wrong counter.
    """

    # The key and the user that are spending another subject's allowance, such as an organisation's.
    # They are known once `subject` has been read.
    members: Sequence[Subject] = ()

    def __init__(self, request: Any, credentials: Credentials, identified: bool = True) -> None:
        self.request = request
        self.credentials = credentials
        self.identified = identified

    @cached_property
    def client(self) -> Client:
        return client_of(self.request.META)

    @cached_property
    def user(self) -> Any:
        """None for an anonymous caller."""
        if not self.identified:
            return None
        try:
            user = self._user_in_auth() if self.credentials.user_is_in_auth else None
            if user is None:
                user = getattr(self.request, "user", None)
            return user if user is not None and user.is_authenticated else None
        except DatabaseError:  # the session could not be loaded, and the view may not need it
            logger.warning("Cannot load the request's user, so it is limited by its address.")
            return None

    @cached_property
    def user_id(self) -> str | None:
        """The user as a subject id, which differs from `subject.id` inside an organisation."""
        return None if self.user is None else id_of_user(self.user, self.request)

    @cached_property
    def subject(self) -> Subject:
        """Whose plan and allowance the request uses."""
        resolver = conf().subject if self.identified else None
        found = resolver(self.request) if resolver else None
        if found is None:
            user = self.user
            found = cached_subject(self.client.id) if user is None else user_subject(user, self.request)
        elif isinstance(found, Subject):
            found = in_tenant(found, self.request)
        else:
            raise ImproperlyConfigured(
                f"RATELIMIT_PLANS['SUBJECT'] must return a Subject or None, not {found!r}."
            )
        # Finding the members may load the session. Observers read them and must do no I/O, so they are found
        # here.
        if resolver:
            self.members = self._members_of(found, self._verified_key())
        return found

    @property
    def key(self) -> Subject | None:
        """The API key that the resolver has verified."""
        return self.subject and self._verified_key()  # finding the subject is what runs the resolver

    def knows_less_than(self, earlier: "Caller") -> bool:
        """Whether an earlier step of the request knew the customer, and this one does not.

        That happens when the view has logged the user out, or has called a DRF view that has no sessions.
        """
        user, subject = vars(earlier).get("user"), vars(earlier).get("subject")  # if they were ever read
        if user is not None and self.user is None:
            return True
        return subject is not None and not subject.anonymous and self.subject.anonymous

    def owns(self, key_text: str) -> bool:
        """Whether a limit with this key has one counter for this caller, whatever it asks for."""
        return key_text in CUSTOMER_KEYS

    def _verified_key(self) -> Subject | None:
        key = self.credentials.api_key
        return key and cached_subject(f"key:{key.prefix}", None, key.name)

    def _members_of(self, subject: Subject, key: Subject | None) -> list[Subject]:
        if subject.anonymous:
            return []
        user = self.user and user_subject(self.user, self.request)
        return [each for each in (key, user) if each and each.id != subject.id]

    def _user_in_auth(self) -> Any:
        """Ninja's `auth` is often the user, or a token that has one."""
        auth = getattr(self.request, "auth", None)
        user = getattr(auth, "user", auth)
        return user if hasattr(user, "is_authenticated") else None


class NamedCaller(Caller):
    """A customer whom a function, a command or the admin names, and who has sent no request.

    `named` is that customer. `subject` is whose allowance they use, if not their own.
    """

    # When a request last showed whose allowance they use. It is 0 if the resolver could be asked directly.
    as_of = 0
    has_own_allowance = False  # a member who has also made requests of their own lately
    is_guess = False  # only a request could show their subject, and there has been none

    def __init__(
        self, named: Subject, subject: Subject | None = None, user: Any = None, request: Any = None
    ) -> None:
        super().__init__(request, Credentials())
        self.named = named
        self.subject = subject or named
        self.user = user
        self.user_id = named.id if is_user_id(named.id) else None
        self.client = (
            Client(address_in(named.id), named.id) if named.anonymous else Client(None, UNKNOWN_CLIENT)
        )

    @property
    def is_only_a_member(self) -> bool:
        """Whether they spend only another's allowance, so that their own plan or credits would do nothing."""
        return self.subject.id != self.named.id and not self.has_own_allowance

    @property
    def key(self) -> Subject | None:
        return self.named if self.named.id.startswith("key:") else None

    @property
    def members(self) -> Sequence[Subject]:  # type: ignore[override]
        return self._members_of(self.subject, self.key) if conf().subject else ()

    def owns(self, key_text: str) -> bool:
        """Without a request, the address and the API key of a user or an organisation are unknown."""
        has_address = key_text == "ip" and self.client.address is not None
        return key_text == "subject" or has_address or is_key_of(key_text, self.named)


def is_key_of(key_text: str, subject: Subject) -> bool:
    """Whether a limit with this key counts the subject's own requests under the subject's own id."""
    if subject.anonymous:
        return key_text in ("subject", "ip", "user")
    if key_text == "api_key":
        return subject.id.startswith("key:")
    return key_text == "subject" or (key_text == "user" and is_user_id(subject.id))
