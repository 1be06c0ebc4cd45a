"""The home page, pricing and usage pages, two guarded forms and an async view."""

from captcha.fields import CaptchaField
from django import forms
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from rest_framework.authtoken.models import Token

from django_ratelimit_plans import breakdown, list_plans, ratelimit, statements, subscription, usage
from django_ratelimit_plans.forms import ChallengeMixin

from . import organisations

PRICES = {"free": _("$0"), "pro": _("$20 a month"), "team": _("$8 a month per seat")}


class LoginForm(ChallengeMixin, AuthenticationForm):
    def challenge_field(self) -> forms.Field:
        return CaptchaField(
            label=_("Letters in the picture"),
            error_messages={"invalid": _("Those were not the letters in the picture.")},
        )


class ContactForm(forms.Form):
    message = forms.CharField(label=_("Message"))


def home(request: HttpRequest) -> HttpResponse:
    tokens = Token.objects.select_related("user").order_by("user")
    return render(request, "home.html", {"tokens": tokens, "batch_sizes": [1, 10, 70]})


def pricing(request: HttpRequest) -> HttpResponse:
    return render(
        request, "pricing.html", {"plans": [(plan, PRICES.get(plan.slug)) for plan in list_plans()]}
    )


@login_required
@never_cache
def my_usage(request: HttpRequest) -> HttpResponse:
    payer = organisations.subject(request) or request.user
    own = subscription(payer)
    first_day = timezone.localdate(own.period_start)
    context = {
        "subscription": own,
        "first_day": first_day,
        "models": breakdown(payer, "tokens", "model", start=first_day),
        # A member has limits of their own, besides those that the organisation shares.
        "limits": usage(request.user),
        "statements": list(statements(payer))[::-1],
    }
    return render(request, "usage.html", context)


@ratelimit("3/m", key="ip", method="POST", name="contact")
def contact(request: HttpRequest) -> HttpResponse:
    form = ContactForm(request.POST or None)
    if form.is_valid():
        # The confirmation has no form, or Back would show it above a later message that was refused.
        return redirect("/contact/sent/")
    return render(request, "contact.html", {"form": form})


@ratelimit("5/10s", key="ip", name="clock")
async def clock(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"now": timezone.now()})
