"""Keeping each account's latest failed login, so that support can see when it was, and from where."""

from ..core import clock
from ..db.buffer import Buffer
from ..db.forgotten import Forgotten
from ..db.rows import replace_rows
from ..identity.address import client_of
from ..identity.subjects import id_of_user
from ..models import FailedLogin
from ..models.base import primary
from .accounts import Account
from .names import Login


class FailedLogins(Buffer[str, FailedLogin]):
    name = "failed logins"
    interval = 1000
    burst = 10
    max_size = 5000
    is_waited_for = False  # or a login would take longer where its account exists
    merge = staticmethod(lambda older, newer: newer)

    def note(self, login: Login, accounts: list[Account]) -> None:
        for subject_id in (id_of_user(each.user, login.request) for each in accounts if each.user):
            address = str(client_of(login.request.META).address) if login.client else ""
            self.add(subject_id, FailedLogin(subject=subject_id, at=clock.now(), address=address))

    def latest(self, subject_id: str) -> FailedLogin | None:
        return self.pending.get(subject_id) or primary(FailedLogin).filter(subject=subject_id).first()

    def write(self, items: dict[str, FailedLogin]) -> dict[str, FailedLogin]:
        forgotten = Forgotten(items)
        rows = [row for row in items.values() if not forgotten.since(row.at, row.subject)]
        replace_rows(rows, ["subject"], ["at", "address"])
        return {}


failed_logins = FailedLogins()
