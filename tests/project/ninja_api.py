from __future__ import annotations

from django.contrib.auth.models import User
from ninja import NinjaAPI, Schema
from ninja.decorators import decorate_view
from ninja.throttling import BaseThrottle

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.contrib.ninja import PlanThrottle

api = NinjaAPI(throttle=PlanThrottle())


def by_name(request):
    return User.objects.filter(username=request.headers.get("X-Name")).first()


@api.get("/sync/", auth=by_name)
def sync_operation(request):
    return {}


@api.get("/async/", auth=by_name)
async def async_operation(request):
    return {}


@api.get("/decorated/a/")
@decorate_view(ratelimit("1/m"))
def decorated_a(request):
    return {}


@api.get("/decorated/b/")
@decorate_view(ratelimit("1/m"))
def decorated_b(request):
    return {}


class Note(Schema):
    text: str


@api.post("/notes/sync/", auth=by_name, throttle=[])
@ratelimit("2/m", key="user")
def add_note(request, note: Note):
    return note.text


@api.post("/notes/async/", auth=by_name, throttle=[])
@ratelimit("2/m", key="user")
async def aadd_note(request, note: Note):
    return note.text


@api.get("/unthrottled/", auth=by_name, throttle=[])
def unthrottled(request):
    return {}


class Closed(BaseThrottle):
    def allow_request(self, request):
        return False


@api.get("/closed/", throttle=Closed())
def closed(request):
    return {}
