"""Short ways to store a rule and to send requests."""

from io import StringIO

import pytest
from asgiref.sync import async_to_sync, iscoroutinefunction
from django.contrib.auth.models import AnonymousUser
from django.core.management import call_command
from django.http import HttpResponse
from django.test import Client, RequestFactory
from rest_framework.authtoken.models import Token

from django_ratelimit_plans.models import Endpoint, Limit, Plan

ADMIN = "/admin/django_ratelimit_plans"
# The middleware, the decorator and the throttle, each alone.
ENTRY_POINTS = ["/api/plain/", "/decorated/", "/throttled/"]


def plan(slug):
    default_for = {"anonymous": "anonymous", "free": "authenticated"}.get(slug, "nobody")
    return Plan.objects.get_or_create(slug=slug, defaults={"default_for": default_for})[0]


def endpoint(slug="default", paths="/api/*", **fields):
    return Endpoint.objects.get_or_create(slug=slug, defaults={"paths": paths, **fields})[0]


def limit(rate, name="requests", on=None, of=None, **fields):
    return Limit.objects.create(
        name=name, rate=rate, endpoint=on or endpoint(), plan=of and plan(of), **fields
    )


def edit(row, **fields):
    for name, value in fields.items():
        setattr(row, name, value)
    row.save()


def statuses(client, path, count, **extra):
    return [client.get(path, **extra).status_code for _ in range(count)]


def passed(client, path, count, **extra):
    return statuses(client, path, count, **extra).count(200)


def with_token(user):
    return Client(headers={"Authorization": f"Token {Token.objects.get_or_create(user=user)[0].key}"})


def logged_in(user, **extra):
    client = Client(**extra)
    client.force_login(user)
    return client


def ok(request, *args, **kwargs):
    return HttpResponse("ok")


def attempt(password="wrong", name="sam", ip="192.0.2.1", client=None):
    return (client or Client()).post("/password/", {"username": name, "password": password}, REMOTE_ADDR=ip)


def fail(count, **who):
    return [attempt(**who).status_code for _ in range(count)]


def send(view, method="GET", path="/", **extra):
    """Calls the view itself, with no middleware."""
    request = RequestFactory().generic(method, path, **extra)
    request.user = AnonymousUser()
    return (async_to_sync(view) if iscoroutinefunction(view) else view)(request)


def passes(view, count=5, **options):
    return sum(send(view, **options).status_code == 200 for _ in range(count))


def seeds(count, quick):
    """`make test` takes only the first few."""
    return [pytest.param(seed, marks=[] if seed < quick else pytest.mark.repeat) for seed in range(count)]


def command(*arguments):
    """What `manage.py ratelimit` prints."""
    call_command("ratelimit", *map(str, arguments), stdout=(out := StringIO()))
    return out.getvalue()


def last_revision():
    return int(command("revisions").split()[0])
