"""What a team would write in this app's place: two counters, a query for the plan and an update for usage."""

import os
import random

import throttled
from django.contrib.auth.models import User
from django.db import models
from django.http import HttpResponse

RATES = {"free": ("60/m", "10000/d"), "pro": ("1000/m", "1000000/d")}
_store = throttled.store.RedisStore(server=os.environ["REDIS_URL"])
COUNTERS = {
    plan: [throttled.Throttled(using="fixed_window", quota=rate, store=_store) for rate in rates]
    for plan, rates in RATES.items()
}


class Customer(models.Model):
    plan = models.CharField(max_length=50)
    used = models.BigIntegerField(default=0)

    class Meta:
        app_label = "benchmarks"

    def __str__(self):
        return self.plan


def is_limited(pk, plan):
    return any(counter.limit(f"{pk}:{number}").limited for number, counter in enumerate(COUNTERS[plan]))


def middleware(get_response):
    def guard(request):
        pk = request.user.pk
        if is_limited(pk, Customer.objects.values_list("plan", flat=True).get(pk=pk)):
            return HttpResponse(status=429)
        Customer.objects.filter(pk=pk).update(used=models.F("used") + 1)
        return get_response(request)

    return guard


def signing_in(get_response):
    """Takes the place of authentication in both sites, and makes no query."""

    def sign_in(request):
        pk = int(request.headers.get("X-User") or random.randint(1, 1000))
        request.user = User(pk=pk, username=f"user{pk}")
        return get_response(request)

    return sign_in
