import asyncio
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from io import StringIO
from pathlib import Path
from uuid import uuid4

from captcha.fields import CaptchaField
from django.apps import apps
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth import aauthenticate, authenticate
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import Group
from django.contrib.auth.views import LoginView, LogoutView
from django.contrib.staticfiles.views import serve
from django.core.management import call_command
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import include, path
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework.decorators import api_view, permission_classes, throttle_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.throttling import BaseThrottle
from rest_framework.urlpatterns import format_suffix_patterns
from rest_framework.views import APIView
from rest_framework_simplejwt.views import TokenObtainPairView

import django_ratelimit_plans
from django_ratelimit_plans import LimitExceeded, charge, ratelimit, reserve, stores
from django_ratelimit_plans.admin import register
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.forms import ChallengeMixin

from .hooks import note
from .ninja_api import api as ninja_api


def reserving(request):
    with reserve(request, "tokens", int(request.GET["amount"])):
        return HttpResponse("ok")


def work(request, **kwargs):
    """Does what the query string says."""
    wanted = request.GET
    if "raise" in wanted:
        raise RuntimeError("The view failed.")
    if "read" in wanted:
        Group.objects.exists()
    if "work" in wanted:
        with Path("working").open("a") as record:
            print(1, file=record, flush=True)
            time.sleep(float(wanted["work"]))
            print(-1, file=record)
    if "write" in wanted:
        Group.objects.create(name=uuid4().hex)
    if "fork" in wanted:
        if not (child := os.fork()):
            writer.stop()  # as its exit handlers would
            os._exit(0)
        os.waitpid(child, 0)
    if "reserve" in wanted:
        with reserve(request.headers["X-Subject"], "tokens", int(wanted["reserve"])):
            pass
    if "charge" in wanted and "stream" not in wanted:
        charge(request, "tokens", int(wanted["charge"]), tags={"model": wanted.get("model")})

    def chunks():
        for _ in range(int(wanted["stream"])):
            yield b"."
            time.sleep(float(wanted.get("pause", 0)))
        if "charge" in wanted:
            charge(request, "tokens", int(wanted["charge"]))

    if "stream" in wanted:
        return StreamingHttpResponse(chunks())
    return HttpResponse("ok", status=int(wanted.get("status", 200)))


def metered(request):
    """Reserves tokens for some seconds, and then settles, gives them back or keeps them all."""
    wanted = request.GET
    reservation = reserve(
        request,
        "tokens",
        int(wanted["amount"]),
        lease=float(wanted.get("lease", 3600)),
        tags={"model": wanted.get("model")},
    )
    try:
        with suppress(InterruptedError), reservation:
            if "announce" in wanted:
                note("reserving", os.getpid())
            time.sleep(float(wanted.get("seconds", 0)))
            if "give_back" in wanted:
                raise InterruptedError
            if "settle" in wanted:
                reservation.settle(int(wanted["settle"]))
    except LimitExceeded:
        return HttpResponse(status=409)  # a 429 would not say that the request itself was admitted
    return HttpResponse("ok", status=int(wanted.get("status", 200)))


def referenced(request):
    """Charges tokens under a reference, and says in a header whether that was new."""
    wanted = request.GET
    try:
        is_new = charge(
            request,
            "tokens",
            int(wanted["amount"]),
            reference=wanted["reference"],
            tags={"model": wanted.get("model")},
        )
        response = HttpResponse("ok", status=int(wanted.get("status", 200)), headers={"X-Charged": is_new})
    except (InterfaceError, OperationalError):
        response = HttpResponse(status=424)  # a 5xx would have the request itself refunded
    if "announce" in wanted:
        note("charging", os.getpid())
    time.sleep(float(wanted.get("seconds", 0)))
    return response


def store_health(request):
    failure = stores.failure()
    return HttpResponse(failure, status=503 if failure else 200)


async def awork(request):
    async def chunks():
        for _ in range(int(request.GET["stream"])):
            yield b"."
            await asyncio.sleep(0.05)

    return StreamingHttpResponse(chunks()) if "stream" in request.GET else HttpResponse("ok")


@api_view(["GET", "HEAD", "POST"])
def drf(request, format=None):
    return work(request)


@api_view()
@permission_classes([IsAuthenticated])
def private(request):
    return Response({"user": request.user.get_username()})


@api_view()
@throttle_classes([])
def opted_out(request):
    return Response({})


class OwnThrottle(BaseThrottle):
    def allow_request(self, request, view):
        return "closed" not in request.GET


class ChosenThrottle(APIView):
    def get_throttles(self):
        return [] if "none" in self.request.GET else [OwnThrottle()]

    def get(self, request):
        return Response({})


def check_password(request):
    return HttpResponse(status=200 if authenticate(request, **request.POST.dict()) else 401)


def check_password_alone(request):
    given = HttpRequest() if "bare" in request.GET else None
    return HttpResponse(status=200 if authenticate(given, **request.POST.dict()) else 401)


async def acheck_password_alone(request):
    return HttpResponse(status=200 if await aauthenticate(**request.POST.dict()) else 401)


class CaptchaForm(ChallengeMixin, AuthenticationForm):
    def challenge_field(self):
        return CaptchaField()


def captcha_login(request):
    form = CaptchaForm(request, request.POST or None)
    if form.is_valid():
        return HttpResponse("Welcome")
    return HttpResponse(f'<!doctype html><form method="post">{form.as_p()}<button>Log in</button></form>')


async def acheck_password(request):
    return HttpResponse(status=200 if await aauthenticate(request, **request.POST.dict()) else 401)


def call(request, name):
    """Lets a test use the public functions inside a running site."""
    options = json.loads(request.GET.get("options", "{}"))
    times = {
        key: datetime.fromisoformat(options[key]) for key in ("anchor", "expires_at") if options.get(key)
    }
    result = getattr(django_ratelimit_plans, name)(*json.loads(request.body), **options | times)
    if name in ("history", "breakdown"):
        result = [row._asdict() for row in result]
    return JsonResponse([asdict(item) for item in result] if name == "usage" else result, safe=False)


def apply_rules(request):
    """Applies the rules file in the body, without the second that a new process would take to start."""
    Path("rules.toml").write_bytes(request.body)
    call_command("ratelimit", "apply", "rules.toml", stdout=(output := StringIO()))
    return HttpResponse(output.getvalue())


support = admin.AdminSite(name="support")
register(support)

urlpatterns = [
    path("api/plain/", work, name="plain"),
    path("api/reserving/", reserving),
    path("api/metered/", metered),
    path("api/referenced/", referenced),
    path("api/async/", awork),
    path("api/decorated/", ratelimit(work)),
    path("api/all-three/", ratelimit(drf)),
    path("api/private/", private),
    path("api/opted-out/", opted_out),
    path("api/own-throttle/", drf.cls.as_view(throttle_classes=[OwnThrottle])),
    path("api/chosen-throttle/", ChosenThrottle.as_view()),
    path("api/items/<pk>/", work, name="item"),
    *format_suffix_patterns([path("api/drf/", drf, name="drf")]),
    path("api/", include("django_ratelimit_plans.urls")),
    path("ninja/", ninja_api.urls),
    path("free/", work),
    path("free/store/", store_health),
    path("free/referenced/", referenced),
    path("free/async/", awork),
    path("decorated/", ratelimit(work)),
    path("throttled/", drf),
    path("signup/", ratelimit("2/m", name="signup")(work)),
    path("in-code/", ratelimit("2/m", key="ip")(work)),
    path("login/", LoginView.as_view(template_name="admin/login.html")),
    path("logout/", LogoutView.as_view(next_page="/login/")),
    path("password/", check_password),
    path("password/async/", acheck_password),
    path("password/alone/", check_password_alone),
    path("password/alone/async/", acheck_password_alone),
    path("login/captcha/", captcha_login),
    path("captcha/", include("captcha.urls")),
    path("token/", obtain_auth_token),
    path("jwt/", TokenObtainPairView.as_view()),
    path("accounts/", include("allauth.urls")),
    path("_allauth/", include("allauth.headless.urls")),
    path("call/<name>/", call),
    path("apply/", apply_rules),
    path("admin/", admin.site.urls),
    path("support/", support.urls),
    path("static/<path:path>", serve, {"insecure": True}),
    *i18n_patterns(path("search/", work)),
]
if apps.is_installed("grappelli"):
    urlpatterns.append(path("grappelli/", include("grappelli.urls")))
