"""Plays scenario.py on this checkout, and saves what it stored. README.md says when to run it."""

import json
import sys
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command

from ..servers import Redis


def record(folder, redis):
    settings.configure(
        SECRET_KEY="only-for-the-recording",
        ALLOWED_HOSTS=["*"],
        TIME_ZONE="UTC",
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_ratelimit_plans"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": redis.directory / "db"}},
        CACHES=redis.caches(),
        RATELIMIT_PLANS={"SUBJECT": f"{__package__}.scenario.subject"},
    )
    django.setup()
    from django.test import override_settings

    from django_ratelimit_plans import testing

    from . import scenario

    call_command("migrate", verbosity=0)
    (redis.directory / "rules.toml").write_text(scenario.RULES)
    call_command("ratelimit", "apply", str(redis.directory / "rules.toml"))
    with override_settings(**scenario.SETTINGS), testing.clock(scenario.START) as clock:
        scenario.play(clock)

    folder.mkdir(exist_ok=True)
    call_command("dumpdata", "django_ratelimit_plans", format="jsonl", output=redis.directory / "rows.jsonl")
    rows = (redis.directory / "rows.jsonl").read_text().splitlines()
    (folder / "rows.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
    with (folder / "rules.toml").open("w") as file:
        call_command("ratelimit", "export", stdout=file)
    keys = sorted(redis.client.scan_iter(_type="string"))
    counters = {key.decode(): redis.client.get(key).hex() for key in keys}
    (folder / "redis.json").write_text(json.dumps(counters, indent=0) + "\n")


if __name__ == "__main__":
    with Redis() as server:
        record(Path(sys.argv[1]), server)
