"""A URLconf of metered streams. The query string says what each does, and files say when it may go on."""

import asyncio
import gc
import time
from pathlib import Path

from django.contrib.auth import login
from django.contrib.auth.models import User
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path

from django_ratelimit_plans import history, reserve, usage

RESERVED, CHUNKS, CHUNK = 1000, 10, b"0123456789"
PATIENCE = 30

_kept = []


class Script:
    """What a request has asked its view and its chunks to do."""

    def __init__(self, request):
        self.wanted = request.GET
        self.who = self.wanted.get("subject", request)
        self.waiting, self.go = (Path(f"{self.wanted['id']}.{name}") for name in ("waiting", "go"))

    def pauses(self, place):
        """Yields for as long as the test wants the code to wait at that place."""
        if self.wanted.get("fail") == str(place):
            raise RuntimeError("It was asked to fail.")
        if self.wanted.get("wait") == str(place):
            self.waiting.touch()
            deadline = time.monotonic() + PATIENCE
            while not self.go.exists() and time.monotonic() < deadline:
                yield 0.01

    def reach(self, place):
        for pause in self.pauses(place):
            time.sleep(pause)

    async def areach(self, place):
        for pause in self.pauses(place):
            await asyncio.sleep(pause)

    def sync_chunks(self):
        for number in range(CHUNKS):
            self.reach(number)
            yield CHUNK

    async def async_chunks(self):
        for number in range(CHUNKS):
            await self.areach(number)
            yield CHUNK

    def chunks(self):
        return self.async_chunks() if self.wanted["chunks"] == "async" else self.sync_chunks()

    def sync_relay(self, chunks):
        for count, chunk in enumerate(chunks, 1):
            yield chunk
            self.reach(f"relay {count}")

    async def async_relay(self, chunks):
        count = 0
        async for chunk in chunks:
            yield chunk
            count += 1
            await self.areach(f"relay {count}")

    def reserve(self):
        return reserve(self.who, "tokens", int(self.wanted.get("amount", RESERVED)))

    def keep(self, stream):
        """It puts the stream in a cycle, as a traceback or a class-based view may."""
        self.cycle = (self, stream)
        return stream

    def respond(self, stream):
        if "drop" in self.wanted:
            return HttpResponse(status=204)
        if self.wanted.get("wait", "").startswith("relay"):  # as a view that formats events has
            stream = self.async_relay(stream) if self.wanted["chunks"] == "async" else self.sync_relay(stream)
        return StreamingHttpResponse(stream)


def stream_in_sync_view(request):
    script = Script(request)
    stream = script.keep(script.reserve().stream(script.chunks()))
    script.reach("view")
    return script.respond(stream)


async def stream_in_async_view(request):
    assert not hasattr(request, "_cached_user"), "The user is meant to be loaded by reserve()."
    script = Script(request)
    stream = script.keep(script.reserve().stream(script.chunks()))
    await script.areach("view")
    return script.respond(stream)


async def astream_in_async_view(request):
    assert not hasattr(request, "_cached_user"), "The user is meant to be loaded by reserve()."
    script = Script(request)
    stream = script.keep(await script.reserve().astream(script.chunks()))
    await script.areach("view")
    return script.respond(stream)


def block_in_generator(request):
    script = Script(request)

    def chunks():
        with script.reserve() as reservation:
            yield from script.sync_chunks()
            reservation.settle(CHUNKS * len(CHUNK))

    async def achunks():
        async with script.reserve() as reservation:
            async for chunk in script.async_chunks():
                yield chunk
            await reservation.asettle(CHUNKS * len(CHUNK))

    return script.respond(achunks() if request.GET["chunks"] == "async" else chunks())


async def block_in_generator_of_async_view(request):
    return block_in_generator(request)


async def block_in_async_view(request):
    script = Script(request)
    async with script.reserve():
        await script.areach("view")
    return HttpResponse()


def keep_stream(request):
    script = Script(request)
    _kept.append(script.reserve().stream(script.chunks()))
    return HttpResponse(next(_kept[-1]))


def read_kept_stream(request):
    try:
        return HttpResponse(next(_kept.pop()))
    except RuntimeError as error:
        return HttpResponse(str(error))


def log_in(request, name):
    user = User.objects.create_user(name)
    login(request, user, "django.contrib.auth.backends.ModelBackend")
    return HttpResponse(f"user:{user.pk}")


def books(request, subject):
    """The counter has holds as well as use, and history has only use."""
    (tokens,) = usage(subject)
    return JsonResponse({"counted": tokens.used, "billed": sum(day.used for day in history(subject))})


def stop_collecting(request):
    """An idle worker never collects garbage, so no hold may depend on it."""
    gc.disable()
    return HttpResponse()


urlpatterns = [
    path("free/", lambda request: HttpResponse()),
    path("stream/sync/", stream_in_sync_view),
    path("stream/async/", stream_in_async_view),
    path("astream/async/", astream_in_async_view),
    path("generator/sync/", block_in_generator),
    path("generator/async/", block_in_generator_of_async_view),
    path("block/async/", block_in_async_view),
    path("keep/", keep_stream),
    path("kept/", read_kept_stream),
    path("log-in/<name>/", log_in),
    path("books/<subject>/", books),
    path("stop-collecting/", stop_collecting),
]
