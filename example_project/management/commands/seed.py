"""Fills the example project with rules, customers and sample traffic."""

import logging
import random
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.contrib.auth.models import Group, User
from django.core.management import BaseCommand, CommandParser, call_command
from django.test import Client, override_settings
from django.utils import timezone
from rest_framework.authtoken.models import Token

from django_ratelimit_plans import charge, grant, set_override, set_subscription, statements, testing
from django_ratelimit_plans.models import Plan

SAMPLES = ["sample-scraper", "sample-dashboard", "sample-importer"]


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", default="8000", help="for the addresses that it prints")

    def handle(self, *args: Any, port: str, **options: Any) -> None:
        if not Plan.objects.filter(slug="team").exists():  # a second run keeps your edits
            call_command("ratelimit", "init")
            call_command("ratelimit", "apply", str(Path(__file__).parents[2] / "rules.toml"))
            _add_customers()
            _bill_last_month()
            _send_sample_traffic()
        site, token = f"http://127.0.0.1:{port}", Token.objects.get(user__username="free")
        self.stdout.write(
            f"\nHome   {site}/\nAdmin  {site}/admin/  (username admin, password admin)\n"
            f'Try    curl -i -H "Authorization: Token {token}" {site}/api/books/\n'
            f'Stream curl -N -X POST -H "Authorization: Token {token}" {site}/api/story/\n\n'
        )


def _add_customers() -> None:
    User.objects.create_superuser("admin", "admin@example.com", "admin")
    organisation = Group.objects.create(name="Example Org")
    set_subscription(f"org:{organisation.pk}", "team", quantity=2)
    for name in ("free", "pro", "enterprise", "member-1", "member-2"):
        user = User.objects.create_user(name, f"{name}@example.com", name)
        Token.objects.create(user=user)
        if name.startswith("member"):
            user.groups.add(organisation)
    set_subscription(User.objects.get(username="enterprise"), "enterprise")
    until = timezone.now() + timedelta(days=30)
    grant(User.objects.get(username="free"), "tokens", 1000, reference="welcome", expires_at=until)


def _bill_last_month() -> None:
    """The pro customer subscribed 40 days ago, so their first month has been closed and invoiced."""
    dice, pro = random.Random(1), User.objects.get(username="pro")
    with testing.clock(timezone.now() - timedelta(days=40)) as clock:
        set_subscription(pro, "pro", anchor=clock.now())
        grant(pro, "tokens", 1500, reference="top-up", expires_at=clock.now() + timedelta(days=20))
        for _ in range(13):
            charge(pro, "tokens", dice.randint(900, 3200), tags={"model": "large"})
            charge(pro, "monthly", dice.randint(20, 60))
            clock.advance(timedelta(days=3))
    charge(pro, "tokens", 2400, tags={"model": "small"})
    for statement in statements(pro):
        statement.mark_invoiced(f"sample-{statement.id}" if statement.overage else "nothing due")


def _send_sample_traffic() -> None:
    """Real requests at made-up times in the last day, from users whose names begin with "sample"."""
    dice = random.Random(1)
    scraper, dashboard, importer = map(_client_of, SAMPLES)
    ordinary = [_client_of(f"sample-{number}") for number in range(1, 13)]
    set_override(User.objects.get(username=SAMPLES[2]), "monthly", "100/month", reason="Sample data")
    logging.disable(logging.WARNING)  # Django logs every 429
    with (
        override_settings(ALLOWED_HOSTS=["testserver"]),
        testing.clock(timezone.now() - timedelta(days=1)) as clock,
    ):
        for hour in range(24):
            clock.advance(3590)
            for client in dice.sample(ordinary, dice.randint(7, 12)):
                _get(client, "/api/books/", round(dice.lognormvariate(1.1, 0.7)))
            if hour == 8:
                _get(scraper, "/api/books/", 66)
            elif hour % 4 == 2:
                _get(dice.choice([dashboard, importer]), "/api/search/", dice.randint(15, 35))
            _get(importer, "/api/books/", 5)
            clock.advance(5)
            dashboard.post("/api/blurb/")
    logging.disable(logging.NOTSET)


def _client_of(name: str) -> Client:
    user = User.objects.create_user(name, f"{name}@example.com")
    client = Client(REMOTE_ADDR=f"203.0.113.{user.pk}")
    client.force_login(user)
    return client


def _get(client: Client, path: str, count: int) -> None:
    for _ in range(count):
        client.get(path)
