from django.http import HttpResponse
from django.urls import path


def view(request):
    return HttpResponse("ok")


async def async_view(request):
    return HttpResponse("ok")


urlpatterns = [
    path("api/async/", async_view),
    path("shop/items/<int:pk>/", lambda request, pk: view(request)),
    path("<path:anything>", lambda request, anything: view(request)),
]
