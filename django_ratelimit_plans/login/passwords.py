"""Lifts a user's login locks when they get a new password, however it was set."""

from functools import partial
from typing import Any

from django.db.models.signals import post_save

from ..conf import conf
from ..core.errors import StoreError, logger
from ..db.queries import after_commit
from ..identity.users import user_models
from .locks import lift_for_new_password


def connect() -> None:
    for model in user_models():
        post_save.connect(_user_saved, model)


def _user_saved(
    instance: Any, created: bool, raw: bool, using: str, update_fields: Any, **kwargs: object
) -> None:
    # set_password() keeps the raw password in `_password` until save() ends. When Django only upgrades the
    # hash, it clears that attribute first.
    is_new = getattr(instance, "_password", None) is not None and "password" in (
        update_fields or ["password"]
    )
    if is_new and not (created or raw) and conf().enabled:
        after_commit(partial(_lift, instance), using)


def _lift(user: Any) -> None:
    try:
        lift_for_new_password(user)
    except StoreError:  # its breaker has logged it
        pass
    except Exception:  # as from LOGIN_ACCOUNT; the password has been changed all the same
        logger.exception("Cannot lift the login locks of a user who has a new password.")
