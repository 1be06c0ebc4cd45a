"""What the commands that edit the rules share: one transaction, a revision, and the lines that they print."""

import os
from collections.abc import Callable, Iterator

from django.db import transaction

from ..billing.undoing import put_back
from ..core.text import printable
from ..db.queries import app_alias, write_transaction
from ..db.times import to_aware
from ..models import Revision
from ..rules.impact import Change, Snapshot, compare
from ..rules.lint import endpoint_mistakes, key_mistakes, unmatched_lines
from ..rules.revisions.tracking import newest_revisions, record_untracked_edits, revising
from ..rules.revisions.wording import describe_change, describe_origin

REVISIONS_AT_ONCE = 500


def operator() -> str:
    """Who runs the command, as far as the shell says."""
    return os.environ.get("SUDO_USER") or os.environ.get("USER") or os.environ.get("USERNAME", "")


def run(edit: Callable[[], list[str]], *, dry_run: bool) -> list[str]:
    """Runs `edit` as one revision, and returns the lines to print: those from `edit`, then their impact."""
    with write_transaction():
        with revising(Revision.Source.COMMAND, operator()) as draft:
            before = Snapshot.of_database()
            if lines := edit():
                changes = compare(before, after := Snapshot.of_database())
                draft.impact += [change.text for change in changes]
                for change in changes:
                    lines += _lines(change, "Warning: " if change.is_risky else "Effect: ")
                lines += [f"Note: {text}" for text in dict.fromkeys(_mistakes(after))]
        transaction.set_rollback(dry_run, app_alias())
    return [*lines, "Dry run: nothing was changed."] if lines and dry_run else lines or ["No changes."]


def take_back(number: int, *, is_undo: bool, corrects_usage: bool, dry_run: bool) -> list[str]:
    def edit() -> list[str]:
        changes = put_back(number, is_undo=is_undo, corrects_usage=corrects_usage)
        return [line for change in changes for line in _lines(change)]

    record_untracked_edits()  # so that the numbers are the same with and without a dry run
    return run(edit, dry_run=dry_run)


def list_revisions(count: int) -> list[str]:
    """One line for each of the newest revisions, beginning with its number."""
    record_untracked_edits()
    lines: list[str] = []
    before = 0
    while len(lines) < count and (
        some := newest_revisions(min(count - len(lines), REVISIONS_AT_ONCE), before)
    ):
        for each in some:
            changes = [*map(describe_change, each.shown), *[f"and {each.more} more"] * bool(each.more)]
            changes += each.impact if each.corrects_usage else []
            when = f"{to_aware(each.at):%Y-%m-%d %H:%M:%S} UTC"
            lines.append(
                printable(f"{each.number}  {when}  {describe_origin(each)}: {' | '.join(changes)}", 10**5)
            )
        before = some[-1].number
    return lines


def _lines(change: Change, heading: str = "") -> Iterator[str]:
    yield heading + change.text
    for subject_id, label, detail in change.customers:
        yield "  " + ": ".join(filter(None, [f"{label} ({subject_id})" if label else subject_id, detail]))


def _mistakes(rules: Snapshot) -> Iterator[str]:
    unmatched = unmatched_lines(rules.endpoints)
    yield from (text for each in rules.endpoints for text in endpoint_mistakes(each, unmatched))
    yield from (text for limit in rules.limits for text in key_mistakes(limit))
