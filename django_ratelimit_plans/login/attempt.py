"""One login attempt: reserved before the password is checked, and settled afterwards."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .. import stores
from ..conf import conf
from ..core.decision import Decision
from ..core.lockout import BUSY
from ..core.steps import CLEAR, FAIL, FORCE, FORGIVE, LOOK, REFUND, TAKE, TRY, Reading, Step
from ..identity.address import client_of
from ..limiter.admission import unavailable
from ..limiter.visit import state_of
from ..policy.cache import policy
from ..policy.logins import LoginLimit
from . import devices, reporting
from .names import accounts_named, login_step, name_tag, secret_tag

LONGEST_WAIT = 30.0  # seconds, for the attempts ahead of this one to be settled


class Attempt:
    def __init__(self, request: Any, name: str, guess: int | None = None) -> None:
        self.guess = guess  # a hash of the credentials, if they hold a password
        self.request, self.name, self.tag = request, name, name_tag(name)
        has_address = hasattr(request, "META")
        self.client = client_of(request.META)[1] if has_address else ""
        self.state = state_of(request) if has_address else {}
        self.refusal: Decision | None = None
        self._deadline = time.monotonic() + LONGEST_WAIT
        self._steps: dict[LoginLimit, Step] | None = None
        self._held: dict[LoginLimit, Step] = {}
        self._store: stores.Store | None = None  # where they are held, if not in the usual place
        self._had_failures = False

    def reserve(self) -> bool:
        """False if it must be tried again in a moment. Otherwise it is reserved, or has a refusal."""
        steps = self._planned()
        if not steps:
            return True
        try:
            reply = stores.run(list(steps.values()))
        except stores.StoreError:
            self.refusal = unavailable("login") if conf().on_store_failure == "deny" else None
            return True
        readings = dict(zip(steps, reply.readings, strict=True))
        self._store = stores.memory if reply.local else None
        over = [limit for limit, reading in readings.items() if reading.wait and reading.mark != BUSY]
        if not reply.admitted:
            stopping = [limit for limit in over if not limit.shadow]
            if not stopping and time.monotonic() < self._deadline:
                return False
            stopping = stopping or [limit for limit in steps if readings[limit].wait and not limit.shadow]
            worst = max(stopping, key=lambda limit: (limit.action == "lock", readings[limit].wait))
            # Waiting has to outlast every rule that stops it.
            longest = max((readings[limit] for limit in stopping), key=lambda reading: reading.wait)
            self.refusal = self._report(worst, longest)
        else:
            self._had_failures = any(reading.used for reading in reply.readings)
            self._held = {
                limit: steps[limit]._replace(at=readings[limit].at) for limit in steps if limit not in over
            }
        for limit in over:
            if limit.shadow:
                self._report(limit, readings[limit])
        return True

    def needs_challenge(self) -> bool:
        steps = [s._replace(action=LOOK) for limit, s in self._planned().items() if _challenges(limit)]
        with suppress(stores.StoreError):
            return bool(steps) and any(reading.wait for reading in stores.run(steps).readings)
        return False

    def fail(self) -> None:
        readings = self._settle([step._replace(action=FAIL) for step in self._held.values()])
        reporting.failed(
            self, list(zip(self._held.items(), readings, strict=False)), self._store or stores.get_store()
        )

    def abandon(self) -> None:
        self._settle([step._replace(action=REFUND) for step in self._held.values()])

    def succeed(self, user: Any) -> None:
        held = {step.key: step._replace(action=FORGIVE) for step in self._held.values()}
        everywhere = [login_step(limit, FORGIVE, self.tag, self.client) for limit in policy.rulebook().logins]
        skipped = [step for step in everywhere if step.key not in held]  # by a known device
        seen = self._settle([step._replace(action=LOOK) for step in skipped])
        if self._may_forgive(user, self._had_failures or any(reading.used for reading in seen)):
            self._settle([*skipped, *held.values()])
        else:
            self.abandon()
        if self.client and self.name:
            for action in (CLEAR, FORCE):  # the 30 days start again
                self._settle([devices.address_step(action, self.name, self.client)])
            self.state["_ratelimit_login"] = self  # the middleware sets the cookie

    def _may_forgive(self, user: Any, has_failures: bool) -> bool:
        """Whoever owns "SAM" must not be able to wipe out their guesses at "sam" by logging in."""
        if not has_failures:
            return True
        return bool(self.name) and all(account.pk == user.pk for account in accounts_named(self.name))

    def _planned(self) -> dict[LoginLimit, Step]:
        if self._steps is None:
            has = {"username+ip": True, "ip": self.client, "username": self.name}
            limits = [limit for limit in policy.rulebook().logins if has[limit.per]]
            device = ""
            # A known device escapes the other rules only if there is one of its own to hold it.
            if self.client and any(
                x.per == "username+ip" and x.action == "lock" and not x.shadow for x in limits
            ):
                device = devices.devices_in_cookie(self.request).get(secret_tag(self.name), "")
                if device or self._known_address():
                    limits = [limit for limit in limits if limit.per == "username+ip"]
            solved = self.state.get("_ratelimit_solved")
            self._steps = {
                limit: login_step(
                    limit,
                    FORCE if solved and limit.action == "challenge" else TRY if limit.shadow else TAKE,
                    self.tag,
                    self.client,
                    device,
                )
                for limit in limits
            }
        return self._steps

    def _known_address(self) -> bool:
        with suppress(stores.StoreError):
            return stores.run([devices.address_step(LOOK, self.name, self.client)]).readings[0].used > 0
        return False

    def _settle(self, steps: Sequence[Step]) -> Sequence[Reading]:
        with suppress(stores.StoreError):  # a reservation that stays behind ends with its lease
            return (self._store or stores).run(steps).readings if steps else ()
        return ()

    def _report(self, limit: LoginLimit, reading: Reading) -> Decision:
        return reporting.refused(
            self, limit, self._planned()[limit].key, reading, self._store or stores.get_store()
        )


def _challenges(limit: LoginLimit) -> bool:
    return limit.action == "challenge" and not limit.shadow
