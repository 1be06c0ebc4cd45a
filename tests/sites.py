"""The test project under a real web server."""

import http.client
import json
import os
import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import TimeoutExpired
from urllib.parse import urlencode

from .servers import ROOT, Server, in_parallel, missing, until


def rules_file(*limits):
    """Limits for everyone on /api/*."""
    tables = [
        "[[limits]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in each.items()) for each in limits
    ]
    return '[endpoints.default]\npaths = ["/api/*"]\n' + "".join(tables)


class Site(Server):
    """tests.project under gunicorn (given its options), uvicorn or uWSGI, with a database of its own."""

    def __init__(self, *options, database=None, **settings):
        super().__init__()
        self.options, self.url = options, f"http://127.0.0.1:{self.port}"
        self.file = self.directory / "db.sqlite3"
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.file)}  # as `startproject` has it
        logging = {
            "version": 1,
            "disable_existing_loggers": False,
            "handlers": {"all": {"class": "logging.StreamHandler", "level": "ERROR"}},
            "root": {"handlers": ["all"]},
        }
        settings = {
            "DATABASES": {"default": {**sqlite, **(database or {})}},
            "LOGGING": logging,
            "RATELIMIT_PLANS": {},
            **settings,
        }
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST")},
            "PYTHONPATH": str(ROOT),
            "DJANGO_SETTINGS_MODULE": "tests.project.settings",
            "TEST_SETTINGS": json.dumps(settings),
        }

    def command(self):
        if self.options[:1] == ("uwsgi",):
            program = Path(sys.executable).with_name("pyuwsgi")
            return [
                program if program.exists() else missing("uWSGI is not installed: pip install pyuwsgi"),
                "--http-socket",
                f"127.0.0.1:{self.port}",
                "--module",
                "django.core.wsgi:get_wsgi_application()",
                "--need-app",
                "--harakiri=30",  # a worker that hangs would otherwise outlive the test
                "--disable-logging",
                "--hook-master-start",
                "unix_signal:15 gracefully_kill_them_all",  # SIGTERM would otherwise reload it
                *self.options[1:],
            ]
        if self.options[:1] == ("uvicorn",):
            return [
                sys.executable,
                "-m",
                *self.options,
                "--port",
                self.port,
                "--no-access-log",
                "--no-proxy-headers",
                "--factory",
                "django.core.asgi:get_asgi_application",
            ]
        return [
            sys.executable,
            "-m",
            "gunicorn",
            "-b",
            f"127.0.0.1:{self.port}",
            "--graceful-timeout",
            3,
            *self.options,
            "django.core.wsgi:get_wsgi_application()",
        ]

    def ready(self):
        with suppress(OSError):
            return self.get("/free/").status == 200
        return False

    def wait_for_exit(self):
        """uWSGI waits for ever for a worker that it was respawning as the signal came, and never tells it."""
        for _ in range(3 if self.options[:1] == ("uwsgi",) else 0):
            with suppress(TimeoutExpired):
                self.process.wait(3)
                return
            workers = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            ending = re.findall(
                r"(?:Gracefully killing worker \d+ \(pid:|The work of process) (\d+)", self.log
            )
            for pid in set(workers) - set(ending):
                os.kill(int(pid), signal.SIGHUP)
        super().wait_for_exit()

    def manage(self, *arguments):
        return self.run(sys.executable, "-m", "django", *arguments)

    def shell(self, code):
        return self.manage(
            "shell", "-v0", "-c", f"from django_ratelimit_plans.models import *\n{code}"
        ).strip()

    def history(self):
        return int(self.shell("print(sum(row.used for row in UsageLine.objects.all()))"))

    def tally(self, path, count, threads=32, **options):
        return Counter(in_parallel(lambda _: self.get(path, **options).status, count, threads))

    def apply(self, rules):
        (self.directory / "rules.toml").write_text(rules)
        self.manage("ratelimit", "apply", "rules.toml")

    def open(self, path, body=None, port=None, source="127.0.0.1", **headers):
        connection = http.client.HTTPConnection(
            "127.0.0.1", port or self.port, timeout=60, source_address=(source, 0)
        )
        headers = {
            "Connection": "close",
            **{name.replace("_", "-"): value for name, value in headers.items()},
        }
        if isinstance(body, dict):
            body, headers["Content-Type"] = urlencode(body), "application/x-www-form-urlencoded"
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection.getresponse()

    def get(self, path, body=None, **options):
        with self.open(path, body, **options) as response:
            response.body = response.read()
        return response

    def call(self, name, *arguments, **options):
        query = urlencode({"options": json.dumps(options, default=datetime.isoformat)})
        response = self.get(f"/call/{name}/?{query}", json.dumps(arguments))
        assert response.status == 200, self.log
        return json.loads(response.body)

    def from_each_worker(self, workers, path, **options):
        """One response from each of that many workers."""
        found = {}

        def ask():
            found.update(
                {r.headers["X-Worker"]: r for r in in_parallel(lambda _: self.get(path, **options), 8)}
            )
            return len(found) >= workers

        until(ask)
        return list(found.values())
