"""Views of every kind, for test_agreement.py. Callers log in by session, which all three frameworks read."""

from django.contrib import admin
from django.urls import include, path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from ninja import NinjaAPI
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.contrib.ninja import PlanThrottle
from tests.project.urls import OwnThrottle
from tests.shortcuts import ok


@method_decorator(ratelimit("3/m"), "dispatch")
@method_decorator(ratelimit(group="extra"), "get")
class Page(View):
    def get(self, request):
        return ok(request)


class Throttled(APIView):
    def get(self, request):
        return Response()


@ratelimit("4/m")
class Things(ViewSet):
    @ratelimit("2/m", key="user", name="agreed")
    def list(self, request):
        return Response()


@api_view()
@ratelimit("2/m")
def decorated_inside(request):
    return Response()


@ratelimit(cost=5)
@never_cache  # anything between two decorators makes them separate steps
@ratelimit(group="extra")
@never_cache
@ratelimit("100/m")
def three_steps(request):
    return ok(request)


ninja = NinjaAPI(throttle=PlanThrottle(), urls_namespace="agreement")
ninja.get("/plain/")(lambda request: {})


@ninja.get("/decorated/")
@ratelimit("2/m")
def ninja_decorated(request):
    return {}


urlpatterns = [
    path("api/plain/", ok),
    path("api/items/<pk>/", ok),
    path("api/wrapped/", never_cache(ratelimit("3/m", key="user", name="agreed")(ok))),
    path("api/page/", Page.as_view()),
    path("api/drf/", Throttled.as_view()),
    path("api/opted-out/", Throttled.as_view(throttle_classes=[])),
    path("api/own-throttle/", Throttled.as_view(throttle_classes=[OwnThrottle])),
    path("api/things/", Things.as_view({"get": "list"})),
    path("bare/", ratelimit(cost=3)(ok)),
    path("three-steps/", three_steps),
    path("free/", ok),
    path("drf/", decorated_inside),
    path("scoped/", type("Scoped", (Throttled,), {"throttle_scope": "extra"}).as_view()),
    path("ninja/", ninja.urls),
    path("", include("django_ratelimit_plans.urls")),
    path("admin/", admin.site.urls),
]

# Each URL's endpoints, written out so that the test does not lean on the matching that it checks.
ENDPOINTS = {
    "/api/plain/": {"default"},
    "/api/items/1/": {"default"},
    "/api/items/7/": {"default", "extra"},
    "/api/wrapped/": {"default", "agreed"},
    "/api/page/": {"default", "extra"},
    "/api/drf/": {"default"},
    "/api/opted-out/": {"default"},
    "/api/own-throttle/": {"default"},
    "/api/things/": {"default", "agreed"},
    "/api/nowhere/": {"default"},
    "/bare/": {"default"},
    "/free/": set(),
    "/drf/": {"default"},
    "/scoped/": {"default", "extra"},
    "/ninja/plain/": {"default"},
    "/ninja/decorated/": {"default"},
}
