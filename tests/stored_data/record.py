"""Plays the scenarios on this checkout, and saves what they stored. README.md says when to run it."""

import json
import sys
from pathlib import Path
from unittest import mock

import django
from django.conf import settings
from django.core.management import call_command

from ..servers import Redis


def record(folder, redis):
    settings.configure(
        SECRET_KEY="only-for-the-recording",
        ALLOWED_HOSTS=["*"],
        TIME_ZONE="UTC",
        ROOT_URLCONF=f"{__package__}.scenario",
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_ratelimit_plans"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": redis.directory / "db"}},
        CACHES=redis.caches(),
        RATELIMIT_PLANS={"SUBJECT": f"{__package__}.scenario.subject"},
    )
    django.setup()
    from django.test import override_settings

    from django_ratelimit_plans import testing
    from django_ratelimit_plans.db.writer import writer

    from . import billing, scenario, subscriptions

    call_command("migrate", verbosity=0)
    (redis.directory / "rules.toml").write_text(scenario.RULES + billing.RULES + subscriptions.RULES)
    call_command("ratelimit", "apply", str(redis.directory / "rules.toml"))
    with override_settings(**scenario.SETTINGS), testing.clock(billing.BEGINS) as clock:
        billing.play(clock)
        scenario.play(clock)
        writer.stop()
        call_command("ratelimit", "prune")
        folder.mkdir(exist_ok=True)
        save_json(folder / "subscriptions.json", subscriptions.figures())
        save_rows(folder, redis)
        save_counters(folder, redis)
        save_json(folder / "figures.json", billing.figures())
        # With no writer to take it, what comes next stays in the journal.
        writer.stop()
        with mock.patch.object(writer, "write_in_background"):
            billing.work_unwritten()
            subscriptions.work_unwritten()
        journals = [redis.client.hgetall(key) for key in redis.client.scan_iter(_type="hash")]
        lines = [[note.decode(), int(amount)] for each in journals for note, amount in each.items()]
        save_json(folder / "journal.json", {"lines": lines})
        writer.stop()


def save_json(file, lists):
    """One row a line."""
    parts = [f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]" for name, rows in lists.items()]
    file.write_text("{" + ",\n".join(parts) + "}\n")


def save_rows(folder, redis):
    call_command("dumpdata", "django_ratelimit_plans", format="jsonl", output=redis.directory / "rows.jsonl")
    rows = (redis.directory / "rows.jsonl").read_text().splitlines()
    (folder / "rows.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
    with (folder / "rules.toml").open("w") as file:
        call_command("ratelimit", "export", stdout=file)


def save_counters(folder, redis):
    keys = sorted(redis.client.scan_iter(_type="string"))
    counters = {key.decode(): redis.client.get(key).hex() for key in keys}
    (folder / "redis.json").write_text(json.dumps(counters, indent=0) + "\n")


if __name__ == "__main__":
    with Redis() as server:
        record(Path(sys.argv[1]), server)
