"""Finding a subject from what a person knows of it: a name, an email address, an id or an address."""

import re
from contextlib import suppress
from email.utils import parseaddr
from ipaddress import ip_network
from itertools import islice, takewhile

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils.translation import gettext

from ...core.addresses import UNKNOWN_CLIENT, Network, address_in, resembles_address
from ...core.subjects import Subject, is_user_id
from ...core.text import printable
from ...identity.requests import client_at
from ...identity.users import as_subject, user_subject, users_by_subject
from ...login.accounts import users_named
from ...models import (
    AccessRule,
    Assignment,
    Ban,
    CreditGrant,
    KnownSubject,
    Override,
    UsageAccount,
    Violation,
)
from ...models.base import primary

_NAME_FIELDS = ("email", "first_name", "last_name")
MAX_RESULTS = 500  # search() gives one more than this, so that a page can tell that there are more


def find_exact(text: str) -> list[Subject]:
    """The subjects that the text names outright. More than one means that it is ambiguous."""
    text = text.strip()
    if not text or not text.isprintable():
        return []
    if text.endswith(">") and "@" in (email := parseaddr(text)[1]):  # as in "Sam <sam@example.com>"
        text = email
    kind, colon, rest = (part.strip() for part in text.partition(":"))
    if colon and kind.lower() == "mailto":
        return find_exact(rest.partition("?")[0]) if ":" not in rest else []
    if colon and kind.lower() in ("user", "ip"):
        text = f"{kind.lower()}:{rest}"
    subject = as_subject(text)
    if subject.anonymous:
        return [subject] if address_in(subject.id) or subject.id == UNKNOWN_CLIENT else []
    if is_user_id(subject.id):
        users = list(users_by_subject([subject.id]).values())
        return [user_subject(user) for user in users] or ([subject] if is_known(subject) else [])
    if colon and (
        known := _known_subjects(subject=subject.id) or _known_subjects(lower_id=f"{kind}:{rest}".lower())
    ):
        return known

    users = users_named(text, MAX_RESULTS + 1) if apps.is_installed("django.contrib.auth") else []
    found = [user_subject(user) for user in [user for user in users if user.get_username() == text] or users]
    if colon:  # a plan may be assigned to an organisation that has yet to send a request
        return found or ([subject] if rest and not rest.startswith("//") else [])
    others = [each for each in _known_subjects(label=text) if not is_user_id(each.id)]
    by_pk = users_by_subject([as_subject(f"user:{text}").id]).values()
    return found + others or [user_subject(user) for user in by_pk]


def has_been_seen(subject_id: str) -> bool:
    """Whether a request has come from the subject. Addresses are not recorded, so any counts as seen."""
    return (
        subject_id.startswith("ip:")
        or primary(KnownSubject).filter(subject=subject_id, seen_at__gt=0).exists()
    )


def is_known(subject: Subject) -> bool:
    """Whether any row mentions the subject. An address always counts as known."""
    models = (KnownSubject, Assignment, CreditGrant, Override, AccessRule, Violation, UsageAccount)
    return subject.anonymous or any(primary(model).filter(subject=subject.id).exists() for model in models)


def check_is_no_host(subject_id: str) -> None:
    """Raises ValueError for a host name, such as example.com:443.

    That has the shape of an id, but an access rule on it would match nobody.
    """
    kind, _, rest = subject_id.lower().partition(":")
    has_port = ("." in kind or kind == "localhost") and re.match(r"\d{1,5}(?![\w:-]|\.\w)", rest)
    is_like_a_host = has_port or subject_id.lower().startswith("host: ")
    if not is_like_a_host or is_user_id(subject_id) or resembles_address(subject_id):
        return
    is_model = any(model._meta.label_lower == kind for model in apps.get_models())  # as in shop.customer:7
    if not is_model and not is_known(Subject(subject_id)):
        message = gettext(
            "“%(text)s” looks like a host name, and no customer has that id. Give the IP address. "
            "If it is an id, give the customer a plan first, or pass a Subject from code."
        )
        raise ValueError(message % {"text": printable(subject_id, 120)})


def find_one(text: str) -> Subject:
    """Raises ValueError, with a message for the person, unless the text names exactly one subject."""
    found = find_exact(text)
    if len(found) > 1:
        message = gettext("“%(text)s” could be any of %(ids)s. Give the id.")
        raise ValueError(message % {"text": text, "ids": ", ".join(subject.id for subject in found[:20])})
    if not found:
        message = gettext(
            "Nobody is called “%(text)s”. Give a username, an email address, an IP address or an id."
        )
        raise ValueError(message % {"text": printable(text, 120)})
    return found[0]


def search(text: str) -> list[Subject]:
    """The exact matches, or else those whose names contain the text."""
    text = text.strip()
    try:
        found = find_exact(text)
    except ValueError:  # the text is a network
        found = []
    if found or not text or not text.isprintable():
        return found
    if network := network_in(text):
        return _addresses_in(network)
    subjects = {each.id: each for each in _known_subjects(label__icontains=text)}
    # A subject that has a plan, but has sent no request, has no label yet, so its id is searched.
    unnamed = _known_subjects(seen_at=0, label="", lower_id__contains=text.lower().split()[0])
    subjects |= {
        each.id: each
        for each in unnamed
        if not is_user_id(each.id) and all(word in each.id.lower() for word in text.lower().split())
    }
    if apps.is_installed("django.contrib.auth"):
        model = get_user_model()
        fields = {field.name for field in model._meta.fields} & {model.USERNAME_FIELD, *_NAME_FIELDS}
        query = Q()
        for word in text.split()[:4]:
            query &= Q(*[(f"{field}__icontains", word) for field in fields], _connector=Q.OR)
        users = primary(model).filter(query).order_by("pk")[: MAX_RESULTS + 1]
        subjects |= {each.id: each for each in map(user_subject, users)}
    return list(subjects.values())[: MAX_RESULTS + 1]


def network_in(text: str) -> Network | None:
    """The network that the text names, or None.

    The start of an address, such as 203.0.113 or 2001:db8:*, names one too.
    """
    text = text.strip().removeprefix("ip:").rstrip("*.")
    if re.fullmatch(r"\d{1,3}(\.\d{1,3}){1,2}", text):
        text += ".0" * (3 - text.count(".")) + f"/{8 * (text.count('.') + 1)}"
    elif re.fullmatch(r"[0-9a-fA-F]{4}(:[0-9a-fA-F]{1,4}){1,3}:?", text):
        text = f"{text.rstrip(':')}::/{16 * (text.rstrip(':').count(':') + 1)}"
    with suppress(ValueError):
        return ip_network(text, strict=False) if "/" in text else None
    return None


def _addresses_in(network: Network) -> list[Subject]:
    """The network's addresses that have been refused, banned or blocked. No others are on record."""
    size, mark = (8, ".") if network.version == 4 else (16, ":")
    whole = takewhile(bool, str(network.network_address).split(mark)[: min(network.prefixlen // size, 3)])
    start = "".join(part + mark for part in whole)
    columns = [
        (Violation, "address", start),
        (AccessRule, "network", start),
        *((model, "subject", f"ip:{start}") for model in (Ban, AccessRule)),
    ]
    found = set()
    for model, column, prefix in columns:
        rows = primary(model).filter(**{f"{column}__startswith": prefix}).values_list(column, flat=True)
        rows = rows.filter(network__regex="/(32|128)$") if column == "network" else rows
        inside = (each for each in rows.distinct() if (at := address_in(each)) and at in network)
        found |= {client_at(each).id for each in islice(inside, MAX_RESULTS + 1)}
    return [Subject(each) for each in sorted(found)[: MAX_RESULTS + 1]]


def _known_subjects(**conditions: object) -> list[Subject]:
    known = primary(KnownSubject).alias(lower_id=Lower("subject"))  # on MySQL, iexact would be exact here
    rows = known.filter(**conditions).values_list("subject", "label")[: MAX_RESULTS + 1]
    return [Subject(subject, label=label) for subject, label in rows]
