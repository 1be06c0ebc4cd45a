"""The grid on the page of plans: a row for each name of a limit, and a column for each plan.

A cell's box holds the rate of that plan's own limit, and is empty if the plan has none. The form also sends
what each box held when the page was opened. So only the cells that were typed in are saved, and a colleague's
edit of one of those is noticed.
"""

import re
from copy import copy
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext

from ...core.rates import write_rate
from ...core.specs import DEFAULT_PERCENTS
from ...limiter.rule import Rule
from ...models import Limit, Plan
from ...models.describing import describe_key
from ...rules.impact import Snapshot
from ...rules.wording import describe_rule
from ..base import has_perms

OPENED_AS = "was."  # begins the name of the hidden field that has what a box held at first
_AMOUNT_ALONE = re.compile(r"[\d,.]+ ?k?", re.IGNORECASE)


@dataclass
class Cell:
    name: str
    plan: Plan | None  # None in the column of the limits for everyone
    rules: list[Rule]  # those of this name that the plan's callers meet, including any that only watch
    applying: Limit | None  # the one that is enforced on them, which may not be the plan's own
    sibling: Limit  # any limit of this name
    typed: str | None = None  # None unless the person has changed the box
    error: str = ""
    may_edit: bool = False

    @property
    def field(self) -> str:
        return f"{self.name}.{self.plan.pk if self.plan else 'everyone'}"

    @property
    def own(self) -> Limit | None:
        return self.applying if self.applying and self.applying.plan == self.plan else None

    @property
    def stored(self) -> str:
        return self.own.rate if self.own else ""

    @property
    def links(self) -> list[tuple[Rule, str]]:
        """The limits to link to. One for everyone is only in its own column, lest it pass for a plan's."""
        return [(rule, describe_rule(rule)) for rule in self.rules if rule.plan or not self.plan]

    def edited_limit(self) -> Limit:
        """Returns the plan's limit with the rate that was typed, not yet validated or saved."""
        if self.applying:
            limit = copy(self.applying)
        else:  # another plan's message, overage and seats are that plan's own terms, so they are not copied
            alike = (*Limit.SHARED, "name", "algorithm", "refund_on")
            limit = Limit(**{field: getattr(self.sibling, field) for field in alike})
        if not self.own:
            limit.pk, limit.plan, limit._state.adding = None, self.plan, True
        limit.rate = self.typed or ""
        spec = next((rule.spec for rule in self.rules if rule.spec and not rule.shadow), None)
        if spec and _AMOUNT_ALONE.fullmatch(limit.rate):
            limit.rate += write_rate(0, spec).removeprefix("0")
        # An unlimited copy has no use for a quota's terms. The plan's own limit never loses them unasked.
        if limit.rate.lower() == "unlimited" and not self.own:
            limit.mode, limit.max_overage, limit.alert_at = "enforce", None, DEFAULT_PERCENTS
            limit.status = 429 if limit.status == 402 else limit.status
        return limit


class Grid:
    def __init__(self, request: HttpRequest) -> None:
        # This worker's cache may not have the edit that has just been saved.
        self.snapshot = Snapshot.of_database()
        self.request = request
        self._limits: dict[int | None, Limit] = {limit.pk: limit for limit in self.snapshot.limits}
        stored = self.snapshot.book.stored
        has_shared = any(rule.plan is None for rule in stored.rules)
        self.columns: list[Plan | None] = [*[None] * has_shared, *self.snapshot.plans]
        self.cells = {name: [self._cell(name, plan) for plan in self.columns] for name in stored.by_name}
        self.errors: list[str] = []

    def _cell(self, name: str, plan: Plan | None) -> Cell:
        rules = self.snapshot.book.rules_on(plan, [name])
        applying = next((self._limits[rule.pk] for rule in rules if not rule.shadow), None)
        sibling = min(self.snapshot.book.stored.by_name[name], key=lambda rule: (rule.shadow, not rule.spec))
        cell = Cell(name, plan, rules, applying, self._limits[sibling.pk])
        cell.may_edit = has_perms(self.request, "change_limit" if cell.own else "add_limit")
        return cell

    def row(self, name: str) -> dict[str, Any]:
        """The context for one row of plan/grid.html."""
        cells = self.cells[name]
        limit = cells[0].sibling
        return {
            "limit": limit,
            "key": describe_key(limit.per),
            "problem": self.snapshot.why_no_requests(limit),
            "cells": [(cell, self._problem_of(cell)) for cell in cells],
        }

    def _problem_of(self, cell: Cell) -> str:
        rules = () if cell.plan else cell.rules  # only a limit for everyone can be replaced
        return next(filter(None, (self.snapshot.why_replaced(self._limits[rule.pk]) for rule in rules)), "")

    def read_form(self) -> list[tuple[Cell, Limit]]:
        """Returns each cell that the posted form changes, with its limit. Any faults go in `errors`."""
        posted, edits = self.request.POST, []
        by_field = {cell.field: cell for cells in self.cells.values() for cell in cells}
        for field in posted:
            typed, opened_as = " ".join(posted[field].split()), posted.get(OPENED_AS + field)
            if opened_as in (None, typed):
                continue
            if not (cell := by_field.get(field)):
                text = gettext("“%(typed)s” has no place now, as “%(name)s” or its plan has been changed.")
                self.errors.append(text % {"typed": typed, "name": field.partition(".")[0]})
                continue
            cell.typed = typed
            try:
                edits += [(cell, limit) for limit in self._checked(cell, opened_as)]
            except ValidationError as error:
                cell.error = " ".join(error.messages)
                self.errors.append(f"{cell.name} ({cell.plan or gettext('everyone')}): {cell.error}")
        return edits

    def _checked(self, cell: Cell, opened_as: object) -> list[Limit]:
        """Returns the limit to save or delete, or nothing if that is done, as after a double click."""
        limit = cell.edited_limit()
        if limit.rate == cell.stored:
            return []
        if not (cell.may_edit if cell.typed else has_perms(self.request, "delete_limit")):
            if cell.may_edit:
                raise ValidationError(gettext("You may not delete a limit, so this cannot be left empty."))
            raise PermissionDenied
        if opened_as != cell.stored:
            text = gettext(
                "Somebody has made this “%(rate)s” since you opened the page. Save again to replace it."
            )
            raise ValidationError(text % {"rate": cell.stored or gettext("(empty)")})
        if cell.typed:
            limit.full_clean()
        return [limit]
