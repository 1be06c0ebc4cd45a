"""Writing revisions, and finding them again.

The admin and the commands edit inside revising(), which says who is editing. Any other save is recorded when
it commits, except a raw one, as by `loaddata`. A whole dump brings its own revisions, and what a partial one
changes is found later.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import groupby
from typing import Any

from django.db import IntegrityError, connections
from django.db.models import Count, Max, Model, Prefetch, Q
from django.db.models.signals import post_delete, post_save, pre_delete, pre_save
from django.dispatch import receiver

from ...core import clock
from ...core.bounded import BATCH_SIZE, in_batches
from ...core.text import printable
from ...db.queries import SafeQuery, after_commit, app_alias, write_transaction
from ...limiter.state import current_request
from ...models import LoginRule, Plan, Revision, RuleChange
from ...models.base import primary
from ..cache import RULES, rule_cache
from ..loading import read_version, unstored_login_rules
from ..rules_file import MODELS
from .states import changes_between, recorded_state, stored_state

_draft: ContextVar[Revision | None] = ContextVar("ratelimit_revision", default=None)
_query = SafeQuery("Cannot record a change to the rules. It will be part of the next revision.")


def changes_to(model: type[Model], pk: int, *, with_limits: bool = False) -> Any:
    """Returns the RuleChange rows of one rule. `with_limits` adds those of a plan's limits."""
    kind = _kind_of(model)
    wanted = Q(kind=kind, row_id=pk)
    if with_limits and kind == "plans":
        wanted |= Q(kind="limits") & (Q(before__plan=pk) | Q(after__plan=pk))
    return primary(RuleChange).filter(wanted)


def newest_revisions(count: int, before: int = 0, changes: Any = None, changes_each: int = 8) -> list[Any]:
    """Returns revisions, each with its first few changes in `shown` and the number of the rest in `more`."""
    rows = primary(Revision).filter(**({"pk__lt": before} if before else {})).defer("bills").order_by("-pk")
    if changes is None:
        changes = primary(RuleChange).all()
    else:
        rows = rows.filter(pk__in=changes.values("revision"))
    found = list(
        rows.prefetch_related(Prefetch("changes", changes.order_by("pk")[:changes_each], "shown"))[:count]
    )
    if found:
        own = changes.filter(revision__gte=found[-1].pk, revision__lte=found[0].pk)
        totals = dict(own.values_list("revision").annotate(Count("pk")).order_by())
        for revision in found:
            revision.more = totals.get(revision.pk, 0) - len(revision.shown)
    return found


def connect() -> None:
    for model in MODELS.values():
        receiver([pre_save, pre_delete], sender=model)(_before_change)
        receiver([post_save, post_delete], sender=model)(_after_change)
        pre_save.connect(_skip_recorded_pks, model)


@contextmanager
def revising(source: str, author: str) -> Iterator[Revision]:
    """Opens a transaction whose changes, if any, make one revision. Yields that revision, still unsaved."""
    with write_transaction():
        wait_for_other_edits()
        _store_default_login_rules()
        _record(Revision(source=Revision.Source.FOUND))
        draft = Revision(source=source, author=printable(author, 150))
        token = _draft.set(draft)
        try:
            yield draft
        finally:
            _draft.reset(token)
        _record(draft)


def current_draft() -> Revision:
    draft = _draft.get()
    assert draft is not None, "Call this inside revising()."
    return draft


def wait_for_other_edits() -> None:
    """Makes edits take turns, and must be called inside a transaction.

    It locks the first row of two tables, since either may be empty.
    """
    for model in (Plan, Revision):
        list(primary(model).select_for_update().order_by("pk").values_list("pk")[:1])


def record_untracked_edits(saving: Model | None = None) -> None:
    """Records whatever has changed since the last revision. `saving` is a row that is about to be saved."""
    _store_default_login_rules(saving)
    _record_differences(Revision.Source.FOUND)


def _store_default_login_rules(saving: Model | None = None) -> None:
    """Gives rows to the defaults that apply without one, so that they can be listed, edited and undone."""
    if _needs_recording(app_alias()):  # otherwise one may be missing because this transaction has deleted it
        rows = [*primary(LoginRule), *([saving] if isinstance(saving, LoginRule) else [])]
        primary(LoginRule).bulk_create(unstored_login_rules(rows), ignore_conflicts=True)


def _record_differences(source: str, author: str = "") -> None:
    if stored_state() != recorded_state():
        with suppress(IntegrityError), write_transaction():  # two may be making the first revision at once
            wait_for_other_edits()
            _record(Revision(source=source, author=author))


def _record(revision: Revision) -> None:
    changes = changes_between(recorded_state(), stored_state())
    if not (changes or revision.corrects_usage):
        return
    revision.number, revision.at = read_version() + 1, clock.now()
    revision.save(force_insert=True)
    for change in changes:
        change.revision = revision
    for kind, some in groupby(changes, lambda change: change.kind):
        for pks in in_batches([change.row_id for change in some]):
            primary(RuleChange).filter(kind=kind, row_id__in=pks, is_current=True).update(is_current=False)
    primary(RuleChange).bulk_create(changes, BATCH_SIZE)
    # A worker that read the rules between a delete and this record has taken the default to apply.
    if any(change.kind == "login_rules" and change.before for change in changes):
        rule_cache.changed(RULES, app_alias())


def _kind_of(model: type[Model]) -> str:
    return next(kind for kind, each in MODELS.items() if issubclass(model, each))


def _skip_recorded_pks(sender: type[Model], instance: Model, raw: bool, using: str, **kwargs: object) -> None:
    """Keeps a new rule from getting the pk of a deleted one, and with it that one's revisions and bans.

    After `loaddata`, a database goes on from the highest pk that was loaded, as if none had been deleted.
    """
    if raw or instance.pk or using != app_alias():
        return
    last = primary(RuleChange).filter(kind=_kind_of(sender)).aggregate(last=Max("row_id", default=0))["last"]
    if connections[using].vendor == "postgresql":  # its sequence would not follow a pk that we chose
        with connections[using].cursor() as cursor:
            cursor.execute(
                "SELECT setval(name, %s) FROM pg_get_serial_sequence(%s, 'id') AS name "
                "WHERE coalesce(pg_sequence_last_value(name), 0) < %s",
                [last, sender._meta.db_table, last],
            )
    elif last and not primary(sender).filter(pk__gte=last).exists():
        instance.pk = last + 1


def _before_change(instance: Model, using: str, raw: bool = False, **kwargs: object) -> None:
    """Records earlier edits that sent no signal, so that they are not attributed to this save."""
    if not raw and _needs_recording(using):
        _query.run(partial(record_untracked_edits, instance))


def _after_change(using: str, raw: bool = False, **kwargs: object) -> None:
    if not raw and _needs_recording(using):
        after_commit(_record_commit, using)


def _needs_recording(using: str) -> bool:
    """Whether a save needs a revision of its own. It does not if a pending one will include the change."""
    is_pending = any(hook is _record_commit for _, hook, *_ in connections[using].run_on_commit)
    return using == app_alias() and not (_draft.get() or is_pending)


def _record_commit() -> None:
    def record() -> None:  # reading the user may take a query too
        user = getattr(current_request.get(), "user", None)
        name = user.get_username() if user and getattr(user, "is_staff", False) else ""
        _record_differences(Revision.Source.CODE, printable(name, 150))

    _query.run(record)
