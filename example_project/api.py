"""The API. Its limits are all in rules.toml and the starter rules."""

import time
from collections.abc import Iterator

from django.http import StreamingHttpResponse
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from django_ratelimit_plans import reserve

BOOKS = [
    {"title": "Frankenstein", "author": "Mary Shelley", "year": 1818},
    {"title": "Middlemarch", "author": "George Eliot", "year": 1871},
    {"title": "Moby-Dick", "author": "Herman Melville", "year": 1851},
    {"title": "Persuasion", "author": "Jane Austen", "year": 1817},
    {"title": "The Time Machine", "author": "H. G. Wells", "year": 1895},
]


@api_view()
def books(request: Request) -> Response:
    return Response(BOOKS)


@api_view()
def search(request: Request) -> Response:
    wanted = request.query_params.get("q", "").lower()
    return Response([book for book in BOOKS if wanted in f"{book['title']} {book['author']}".lower()])


@api_view(["POST"])
def blurb(request: Request) -> Response:
    """Stands in for a language model, whose cost is known only once it has answered."""
    with reserve(request, "tokens", 300, tags={"model": "small"}) as reservation:
        text = " ".join(f"{book['author']} wrote {book['title']} in {book['year']}." for book in BOOKS)
        reservation.settle(len(text))
    return Response({"text": text, "tokens": len(text)})


@api_view(["POST"])
def story(request: Request) -> StreamingHttpResponse:
    """The same, streamed. A client that leaves early pays for the sentences that it was sent."""

    def sentences() -> Iterator[str]:
        for book in BOOKS:
            time.sleep(0.3)
            yield f"{book['author']} wrote {book['title']} in {book['year']}.\n"

    chunks = reserve(request, "tokens", 300, tags={"model": "large"}).stream(sentences())
    return StreamingHttpResponse(chunks, content_type="text/plain; charset=utf-8")


@api_view()
def export(request: Request) -> StreamingHttpResponse:
    def lines() -> Iterator[str]:
        for book in BOOKS:
            time.sleep(0.5)  # slow enough to meet the concurrency cap
            yield f"{book['title']},{book['author']},{book['year']}\n"

    return StreamingHttpResponse(lines(), content_type="text/csv")
