"""References: the caller's own ids, which keep a payment or a task from being counted twice."""

from hashlib import sha256
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from ..core import clock
from ..db.queries import write_transaction
from ..models import ChargeReference
from ..models.base import primary

MAX_LENGTH = 255


def clean_reference(reference: Any) -> str:
    is_id = isinstance(reference, str | int | UUID) and not isinstance(reference, bool)
    text = str(reference) if is_id else ""
    if not (text.strip() and text.isprintable() and len(text) <= MAX_LENGTH):
        raise ValueError("A reference is a line of 1 to 255 characters, such as the id of a payment.")
    return text.strip()


def hash_of(*parts: str) -> str:
    """MariaDB would ignore the case of the text itself. Stored grants have it, so it must never change."""
    return sha256("\n".join(parts).encode()).hexdigest()


def is_first_charge(subject_id: str, limit_name: str, reference: str) -> bool:
    """Of several calls at once, one gets True."""
    try:
        with write_transaction():
            primary(ChargeReference).create(once=hash_of(subject_id, limit_name, reference), at=clock.now())
    except IntegrityError:
        return False
    return True
