"""CSV that streams, and that a spreadsheet reads as it was meant."""

import csv
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import datetime
from io import StringIO
from itertools import chain

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from ..db.rows import in_batches
from ..identity.subjects import labels_of
from .history import Day, Period, Query, by_day, by_period

ROWS_A_CHUNK = 500
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def csv_chunks(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield ",".join(columns) + "\r\n"
    for some in in_batches(rows, ROWS_A_CHUNK):
        text = StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in some)
        yield text.getvalue()


def usage_csv(query: Query, by: str) -> Iterator[str]:
    """`by` is "day" or "period"."""
    columns, rows = (Day._fields, by_day(query)) if by == "day" else (Period._fields, by_period(query))
    return csv_chunks([*columns, "customer"], _with_names(rows))


def _with_names(rows: Iterator[Day | Period]) -> Iterator[Sequence[object]]:
    for some in in_batches(rows, ROWS_A_CHUNK):
        labels = labels_of(list({row.subject for row in some}))
        yield from ((*row, labels.get(row.subject, "")) for row in some)


def csv_response(request: HttpRequest, filename: str, chunks: Iterator[str]) -> StreamingHttpResponse:
    chunks = chain(["\ufeff"], chunks)  # the byte order mark tells Excel that it is UTF-8
    # Under ASGI, Django would gather a plain iterator's whole output before sending any.
    content = _as_async(chunks) if isinstance(request, ASGIRequest) else chunks
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingHttpResponse(content, content_type="text/csv; charset=utf-8", headers=headers)


def _cell(value: object) -> object:
    if isinstance(value, datetime):  # with an offset or microseconds, a spreadsheet would take it for text
        return f"{timezone.localtime(value) if timezone.is_aware(value) else value:%Y-%m-%d %H:%M:%S}"
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    is_risky = isinstance(value, str) and (value[:1].isspace() or value.startswith(_FORMULA_SIGNS))
    return f"'{value}" if is_risky else value


async def _as_async(chunks: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk
