from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import TemplateView

from . import api, pages

urlpatterns = [
    path("", pages.home),
    path("pricing/", pages.pricing),
    path("usage/", pages.my_usage),
    path("contact/", pages.contact),
    path("contact/sent/", TemplateView.as_view(template_name="contact_sent.html")),
    path("clock/", pages.clock),
    path("login/", LoginView.as_view(authentication_form=pages.LoginForm)),
    path("logout/", LogoutView.as_view()),
    path("captcha/", include("captcha.urls")),
    path("api/books/", api.books, name="books"),
    path("api/search/", api.search, name="search"),
    path("api/blurb/", api.blurb, name="blurb"),
    path("api/story/", api.story, name="story"),
    path("api/export/", api.export, name="export"),
    path("api/", include("django_ratelimit_plans.urls")),
    path("admin/", admin.site.urls),
]
