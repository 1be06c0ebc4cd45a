"""Customers who have been forgotten. What any worker noted of them before that must not be written."""

from collections.abc import Iterable

from ..models import ForgottenSubject
from ..models.base import primary
from .rows import in_batches


class Forgotten:
    """Those of some subjects who have been."""

    def __init__(self, subject_ids: Iterable[str]) -> None:
        self._at: dict[str, int] = {}
        for some in in_batches(set(subject_ids) - {""}):
            self._at.update(primary(ForgottenSubject).filter(subject__in=some).values_list("subject", "at"))

    def since(self, noted_at: float, *subject_ids: str) -> bool:
        return any(self._at.get(each, -1) >= noted_at for each in subject_ids)
