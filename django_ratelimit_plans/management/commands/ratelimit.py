"""`manage.py ratelimit <action>`. Each action is a method: set-plan, for example, is `_set_plan()`."""

import os
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any
from urllib.parse import urlsplit

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError
from django.utils import timezone

from ... import api, stores
from ...billing.export import breakdown_names, usage_csv
from ...core import clock
from ...core.addresses import address_in, resembles_address
from ...core.errors import StoreError
from ...core.subjects import Subject, is_user_id
from ...core.text import check_visible
from ...db import retention
from ...db.times import to_milliseconds
from ...identity.named_caller import named_caller
from ...insights.customers.lookup import check_is_no_host, find_exact, find_one
from ...insights.explain import explain
from ...insights.traffic.estimates import suggestions
from ...models import Revision
from ...models.describing import rough_duration
from ...quotas.customer_limits import CustomerLimits
from ...quotas.ledger.reading import recover_charges, recover_journals
from ...quotas.ledger.writing import prune_lines
from ...quotas.thresholds import send_notice, take_due_notices
from ...rules import applying, rules_file
from ...rules.loading import unstored_login_rules
from ...rules.names import plan_is_unknown
from ...rules.revisions.tracking import revising
from ...rules.wording import describe_as_of, describe_plan
from .. import rule_edits

_SUBJECT = "an id such as user:42 or org:7, a username, an email address or an IP address"


class Command(BaseCommand):
    help = "Manages rate limit rules, customers' plans and counters, login locks and blocks."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)

        def add(name: str, description: str) -> Callable[..., object]:
            return actions.add_parser(name, help=description, description=description).add_argument

        add("init", "Add the starter rules. Overwrites nothing.")
        option = add("apply", "Make the stored rules match a rules file: all of it or none of it.")
        option("file", help="a TOML file, or - for standard input")
        option("--dry-run", action="store_true", help="show the changes, and make none")
        option(
            "--prune", action="store_true", help="also remove rules of the file's kinds that it leaves out"
        )
        add("export", "Print the stored rules as a rules file.")
        add("revisions", "List the changes to the rules, the newest first.")(
            "--count", type=int, default=50, help="how many (default: 50)"
        )
        for name, description in (
            ("undo", "Take back one change to the rules, and keep the later ones."),
            ("restore", "Put the rules back as they were after a change."),
        ):
            option = add(name, description)
            option("number", type=int, help="as `revisions` lists it")
            option("--dry-run", action="store_true", help="show what it would do, and do nothing")
            option("--correct-usage", action="store_true", help="bill past use as under the right amounts")
        add("usage", "Show a subject's plan and counters.")("subject", help=_SUBJECT)
        option = add("reset", "Clear a subject's counters.")
        option("subject", help=_SUBJECT)
        option("name", nargs="?", help="one limit's name (default: all)")
        option = add("set-plan", "Put a subject on a plan.")
        option("subject", help=_SUBJECT)
        option("plan", nargs="?", help="a plan's slug")
        option("--default", action="store_true", help="return the subject to the default plan")
        option("--expires-at", type=_moment, help="makes it a trial, such as 2030-01-31 or 2030-01-31T12:00Z")
        option("--quota-day", type=int, help="the day of the month on which monthly quotas start again")
        option = add("export-usage", "Print what each subject used of each quota, as CSV.")
        option("--from", dest="start", type=_day, required=True, help="the first day, such as 2030-01-01")
        option("--to", dest="end", type=_day, required=True, help="the last day, which is included")
        option(
            "--by", choices=["day", "period"], default="day", help="period is each customer's billing period"
        )
        option("--subject", help=_SUBJECT)
        option("--name", help="one quota's name (default: all)")
        option("--breakdown", default="", help="split each row by tags or by member, such as member,model")
        option = add("unlock", "Lift login locks.")
        option("--username")
        option("--ip")
        option = add("block", "Answer 403 to a subject, an address or a network.")
        option("subject", help=f"{_SUBJECT} or network")
        option("--expires-at", type=_moment, help="such as 2030-01-31 or 2030-01-31T12:00Z")
        option("--reason", default="")
        add("unblock", "Remove the blocks and bans on a subject, an address or a network.")(
            "subject", help=f"{_SUBJECT} or network"
        )
        option = add("explain", "Show what would happen to a request. Charges nothing.")
        option("method")
        option("path", type=_path)
        option("subject", help=_SUBJECT)
        option("--address", type=_address, default="", help="where the request comes from")
        option = add("suggest", "Suggest an amount for each stored limit, from its recent traffic.")
        option("name", nargs="?", help="one limit's name (default: all)")
        option("--plan", help="only the traffic of this plan")
        option("--days", type=int, help="how far to look back (default: 7, or the window if that is longer)")
        option = add("prune", "Delete old violations, history, customers and expired rules.")
        option(
            "--days", type=int, help="keep this many days of violations (default: VIOLATION_RETENTION_DAYS)"
        )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action in ("usage", "reset", "unlock") and stores.store_kind() == "memory":
            raise CommandError(
                "Counters are in each server's own memory (SINGLE_PROCESS is set), which a command "
                "cannot reach. Use the admin, or remove that setting."
            )
        if hasattr(self.stdout, "reconfigure"):  # our files are UTF-8, whatever the terminal is
            self.stdout.reconfigure(encoding="utf-8")
        try:
            lines = list(getattr(self, f"_{action.replace('-', '_')}")(**options))
        except ValueError as error:
            raise CommandError(str(error)) from error
        except StoreError as error:
            raise CommandError(f"The counters cannot be reached: {error}") from error
        except DatabaseError as error:
            raise CommandError(f"The database refused: {error}. Has `migrate` been run?") from error
        for line in lines:
            self.stdout.write(line)

    def _init(self, **options: Any) -> list[str]:
        with revising(Revision.Source.COMMAND, rule_edits.operator()):
            return applying.add_starter_rules() or ["The starter rules are all there already."]

    def _apply(self, file: str, dry_run: bool, prune: bool, **options: Any) -> list[str]:
        if not os.path.exists(file):  # then an invisible character is the likely cause
            check_visible(file)
        try:
            with sys.stdin.buffer if file == "-" else open(file, "rb") as source:
                rules = rules_file.read(source)
            return rule_edits.run(lambda: applying.apply(rules, prune=prune), dry_run=dry_run)
        except OSError as error:
            raise CommandError(f"{file}: {error.strerror}.") from error
        except rules_file.RulesFileError as error:
            raise CommandError(f"{file}: {error}\nNothing was changed.") from error

    def _revisions(self, count: int, **options: Any) -> list[str]:
        if not 1 <= count <= 100_000:
            raise CommandError("--count must be from 1 to 100000.")
        return rule_edits.list_revisions(count) or ["No change is on record."]

    def _undo(self, number: int, dry_run: bool, correct_usage: bool, **options: Any) -> list[str]:
        return rule_edits.take_back(number, is_undo=True, corrects_usage=correct_usage, dry_run=dry_run)

    def _restore(self, number: int, dry_run: bool, correct_usage: bool, **options: Any) -> list[str]:
        return rule_edits.take_back(number, is_undo=False, corrects_usage=correct_usage, dry_run=dry_run)

    def _export(self, **options: Any) -> list[str]:
        return [rules_file.export(unstored_login_rules(rules_file.stored_rows("login_rules")))]

    def _export_usage(self, subject: str | None, name: str | None, by: str, **options: Any) -> list[str]:
        query = api.history_query(subject and find_one(subject), name, options["start"], options["end"])
        for chunk in usage_csv(query, by, breakdown_names(options["breakdown"])):
            self.stdout.write(chunk, ending="")
        return []

    def _usage(self, subject: str, **options: Any) -> Iterator[str]:
        found = find_one(subject)
        limits = CustomerLimits(caller := named_caller(found))
        yield f"{_whose(found.id, limits)}: plan {describe_plan(limits.evaluation.plan())}"
        if plan_is_unknown(caller, limits.evaluation):
            yield "No request has shown this customer's plan yet, so these are the default plan's limits."
        elif caller.as_of:
            yield describe_as_of(caller.as_of)
        for item in limits.usage():
            figures = [f"{item.used} of {item.limit} used, {item.remaining} left"]
            if item.limit is None:
                figures = ["unlimited", *[f"{item.used} used"] * bool(item.used)]
            figures += [
                f"{count} {what}"
                for count, what in ((item.credits, "credits"), (item.overage, "overage"), (item.owed, "owed"))
                if count
            ]
            figures += [f"resets in {rough_duration(item.reset)}"] * bool(item.used)
            yield f"{item.name}: {', '.join(figures)}"

    def _reset(self, subject: str, name: str | None, **options: Any) -> Iterator[str]:
        found = find_one(subject)
        api.reset(found, name)
        yield f"Reset {name or 'every counter'} for {found.id}."
        if (pool := named_caller(found).subject.id) != found.id:
            yield f"Their requests also count under {pool}, which was not reset."

    def _set_plan(self, subject: str, plan: str | None, default: bool, **options: Any) -> list[str]:
        if bool(plan) == default:
            raise CommandError("Give a plan, or --default.")
        found = find_one(subject)
        api.set_plan(found, plan, expires_at=options["expires_at"], quota_day=options["quota_day"])
        limits = CustomerLimits(named_caller(found))
        return [f"{_whose(found.id, limits)} is on the plan {describe_plan(limits.evaluation.plan())}."]

    def _unlock(self, username: str | None, ip: str | None, **options: Any) -> list[str]:
        return [f"Locks lifted: {api.unlock(username, ip)}."]

    def _block(self, subject: str, expires_at: datetime | None, reason: str, **options: Any) -> list[str]:
        if expires_at and to_milliseconds(expires_at) <= clock.now():
            raise CommandError("--expires-at is in the past.")
        if isinstance(target := _subject_or_network(subject), Subject):
            check_is_no_host(target.id)
        api.block(target, expires_at=expires_at, reason=reason)
        return [f"Blocked {getattr(target, 'id', target)}."]

    def _unblock(self, subject: str, **options: Any) -> Iterator[str]:
        target = _subject_or_network(subject)
        yield f"Blocks and bans lifted: {api.unblock(target)}."
        if isinstance(target, Subject) and CustomerLimits(named_caller(target)).evaluation.barrier:
            yield f"{target.id} is still blocked, as part of a network or an organisation."

    def _explain(self, method: str, path: str, subject: str, address: str, **options: Any) -> list[str]:
        found = explain(method, path, find_one(subject), address)
        lines = [
            f"View: {found.view or '-'}",
            f"Plan: {found.plan}",
            f"Endpoints: {', '.join(found.endpoints) or '-'}",
        ]
        for heading, group in (("Applies", found.applied), ("Replaced", found.replaced)):
            for line in group:
                name = line.rule.name + (" (shadow)" if line.rule.shadow else "")
                lines.append(
                    f"{heading}: {name}, {line.words}, from {line.source}; {line.state}".rstrip("; ")
                )
        if stores.store_kind() == "memory":
            found.notes.append("A command cannot reach a server's memory, so every counter reads as unused.")
        return [*lines, *(f"Note: {note}" for note in found.notes), f"Answer: {found.answer}"]

    def _suggest(self, name: str | None, plan: str | None, days: int | None, **options: Any) -> list[str]:
        return suggestions(name, plan, days) or ["No stored limit with an amount matches."]

    def _prune(self, days: int | None, **options: Any) -> Iterator[str]:
        if days is not None and not 1 <= days <= 36_500:
            raise CommandError("--days must be from 1 to 36500.")
        failure = None
        recover_charges()
        try:
            # Workers recover journals and send due notices as they serve requests. On a site that has had no
            # traffic since a worker died, only this command would. It does so before old receipts are
            # deleted, because a journal without its receipt would be added again.
            recover_journals()
        except StoreError as error:
            failure = error
        counts = {**retention.prune(days), "lines of quota history": prune_lines()}
        yield from (f"Deleted {count} {what}." for what, count in counts.items())
        if failure:
            raise CommandError(
                f"Old rows are gone, but history may lack a killed worker's usage. The store said: {failure}"
            ) from failure
        for notice in take_due_notices():
            send_notice(*notice)


def _subject_or_network(text: str) -> Subject | str:
    if not resembles_address(check_visible(text.strip())):
        return find_one(text)
    with suppress(ValueError):  # a username may have digits and dots
        if any(is_user_id(each.id) for each in find_exact(text)):
            return find_one(text)
    target = api.block_target(text)
    return target.get("network") or Subject(target["subject"])


def _whose(subject_id: str, limits: CustomerLimits) -> str:
    counted_as = limits.caller.subject.id
    return subject_id if counted_as == subject_id else f"{subject_id} (counted as {counted_as})"


def _address(text: str) -> str:
    if text and not address_in(text):
        raise ArgumentTypeError(f"{text!r} is not an IP address")
    return text


def _path(text: str) -> str:
    try:
        urlsplit(check_visible(text.strip()))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a path like /api/search/") from None
    return text


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date like 2030-01-31") from None


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date like 2030-01-31 or 2030-01-31T12:00Z") from None
    return moment if timezone.is_aware(moment) else timezone.make_aware(moment)
