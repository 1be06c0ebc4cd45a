"""The home page, two guarded forms and an async view."""

from captcha.fields import CaptchaField
from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils import timezone
from rest_framework.authtoken.models import Token

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.forms import ChallengeMixin


class LoginForm(ChallengeMixin, AuthenticationForm):
    def challenge_field(self) -> forms.Field:
        return CaptchaField()


class ContactForm(forms.Form):
    message = forms.CharField()


def home(request: HttpRequest) -> HttpResponse:
    return render(request, "home.html", {"tokens": Token.objects.select_related("user").order_by("user")})


@ratelimit("3/m", key="ip", method="POST", name="contact")
def contact(request: HttpRequest) -> HttpResponse:
    form = ContactForm(request.POST or None)
    return render(request, "contact.html", {"form": form, "sent": form.is_valid()})


@ratelimit("5/10s", key="ip", name="clock")
async def clock(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"now": timezone.now()})
