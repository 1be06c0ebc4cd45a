"""Finding a subject from what a person knows of it: a name, an email address, an id or an address."""

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import Q
from django.utils.translation import gettext

from ..core.subjects import Subject, is_user_id
from ..core.text import printable
from ..identity.subjects import as_subject, find_user, user_subject, users_by_subject
from ..login.accounts import users_named
from ..models import QuotaNotice, Violation
from ..models.base import primary

MAX_RESULTS = 20


def find_exact(text: str) -> list[Subject]:
    """The subjects that the text names outright. More than one means that it is ambiguous."""
    text = text.strip()
    if not text or not text.isprintable():
        return []
    subject = as_subject(text)
    if user := find_user(subject.id):
        return [user_subject(user)]
    if ":" in subject.id and not is_user_id(subject.id):
        return [subject]
    users = users_named(text, MAX_RESULTS) if apps.is_installed("django.contrib.auth") else []
    users = [user for user in users if user.get_username() == text] or users
    return [
        user_subject(user) for user in users or users_by_subject([as_subject(f"user:{text}").id]).values()
    ]


def find_one(text: str) -> Subject:
    """Raises ValueError, with a message for the person, unless the text names exactly one subject."""
    found = find_exact(text)
    if len(found) > 1:
        message = gettext("“%(text)s” could be any of %(ids)s. Give the id.")
        raise ValueError(message % {"text": text, "ids": ", ".join(subject.id for subject in found)})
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
        return []
    if found or not text or not text.isprintable():
        return found
    if is_user_id(text):  # the user has been deleted, but may still be in the log
        return [as_subject(text)]
    model = get_user_model()
    fields = {field.name for field in model._meta.fields} & {
        model.USERNAME_FIELD,
        "email",
        "first_name",
        "last_name",
    }
    query = Q()
    for word in text.split()[:4]:
        query &= Q(*[(f"{field}__icontains", word) for field in fields], _connector=Q.OR)
    subjects = {
        each.id: each for each in map(user_subject, model._default_manager.filter(query)[:MAX_RESULTS])
    }
    # Organisations and keys are known to us only by the labels that the resolver has given them.
    recent = primary(Violation).order_by("-pk").values_list("pk", flat=True).first() or 0
    for rows in (
        primary(Violation).filter(label=text).order_by("-pk"),
        primary(Violation).filter(pk__gt=recent - 2000, label__icontains=text),
        primary(QuotaNotice).filter(label__icontains=text),
    ):
        for subject_id, label in rows.values_list("subject", "label")[:200]:
            subjects.setdefault(subject_id, Subject(subject_id, label=label))
    return list(subjects.values())[:MAX_RESULTS]
