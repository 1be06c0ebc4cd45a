"""The party that has a plan: a user, an organisation, an API key or an address."""

from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from .addresses import address_in, client_id, parse_network
from .errors import RuleError, gettext_noop
from .text import digest, printable

MAX_ID_LENGTH = 190
MEMBER_DAYS = 30  # a member who has spent their own allowance within this time is taken to have one

UsageTags = tuple[tuple[str, str], ...]  # the `tags` of charge() and reserve(), as names and values


@dataclass(frozen=True, slots=True)
class Subject:
    """`plan` is a slug that applies unless the subject has an assignment. `label` names it in the admin."""

    id: str
    plan: str | None = None
    label: str | None = None
    anonymous: bool = field(init=False, repr=False, compare=False)  # whether the id is an address

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ValueError(f"A subject's id is text such as 'org:7', not {self.id!r}.")
        if len(self.id) > MAX_ID_LENGTH or not self.id.isprintable():
            # A resolver may build the id from what a client typed, and it has to fit a column.
            object.__setattr__(self, "id", f"{printable(self.id, 100)}~{digest(self.id)}")
        object.__setattr__(self, "anonymous", self.id.startswith("ip:"))


def user_id(pk: object, schema: str = "") -> str:
    """The subject id of a user, such as `user:7`. `schema` is that of the user's tenant."""
    return f"user@{quote(schema)}:{pk}" if schema else f"user:{pk}"


def is_user_id(subject_id: str) -> bool:
    return subject_id.startswith(("user:", "user@")) and ":" in subject_id


def split_user_id(subject_id: str) -> tuple[str, str]:
    """The reverse of user_id()."""
    kind, _, pk = subject_id.partition(":")
    return pk, unquote(kind.partition("@")[2])


def parse_subject(text: str, ipv6_prefix: int) -> Subject:
    """Reads an id, or an IP address in any spelling."""
    text = text.strip()
    address = address_in(text)
    if address is None:
        return Subject(text)
    subject_id = client_id(address, ipv6_prefix)
    network = parse_network(text)
    if network.num_addresses > 1 and subject_id != f"ip:{network}":
        message = gettext_noop(
            "“%(text)s” is a network, not one client. An access rule can name it as its network."
        )
        raise RuleError(message, "subject", text=printable(text, 120))
    return Subject(subject_id)
