"""What the settings of various tests point at."""

import os
import time

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.http import HttpResponse
from django.utils.decorators import sync_and_async_middleware
from rest_framework.authentication import TokenAuthentication

from django_ratelimit_plans import Subject


@sync_and_async_middleware
def marking(get_response):
    """Says which worker answered, and sets a policy that forbids inline script and style."""

    def mark(response):
        response["X-Worker"] = os.getpid()
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    async def amiddleware(request):
        return mark(await get_response(request))

    return amiddleware if iscoroutinefunction(get_response) else lambda request: mark(get_response(request))


def organisation(request):
    user = request.user
    return (
        Subject(f"org:{user.last_name}", user.first_name or None, user.last_name)
        if getattr(user, "last_name", "")
        else None
    )


def named_in_header(request):
    return Subject(request.headers["X-Subject"]) if "X-Subject" in request.headers else None


def teapot(request, decision):
    return HttpResponse(f"{decision.name} {decision.retry_after}", status=429)


def two_a_minute(group, request):
    return None if "free" in request.GET else (2, 60)


def cluster():
    from redis import RedisCluster

    return RedisCluster(host="127.0.0.1", port=settings.CLUSTER_PORT)


def note(name, text):
    """Tells a test what has happened inside a worker."""
    with open(name, "a") as file:
        print(text, file=file)


class NotedTokens(TokenAuthentication):
    def authenticate_credentials(self, key):
        note("tokens", time.time())
        return super().authenticate_credentials(key)


class NotedHasher(PBKDF2PasswordHasher):
    iterations = 200_000

    def verify(self, password, encoded):
        note("passwords", password)
        return super().verify(password, encoded)


class ToOther:
    """Keeps this app, alone, in the database "other"."""

    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "django_ratelimit_plans" else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, **hints):
        return (db == "other") == (app_label == "django_ratelimit_plans")


def group_of_user_or_key(request):
    """A group is an organisation on the plan "pro". It owns the API keys that are named "<group>: ..."."""
    from django.contrib.auth.models import Group

    from django_ratelimit_plans.contrib.api_key import verified_key

    if key := verified_key(request):
        group = Group.objects.filter(name=key.name.partition(":")[0]).first()
    else:
        group = request.user.groups.first() if request.user.is_authenticated else None
    return group and Subject(f"org:{group.pk}", "pro", group.name)
