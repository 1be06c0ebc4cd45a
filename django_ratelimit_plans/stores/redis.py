"""The store in Redis: turns steps into one script call, and the reply back into readings."""

import re
import secrets
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from ..core import clock
from ..core.steps import LOOK, Reading, Reply, Step, counter_key, refunds
from .base import BOARD_SIZE, PROBE, StoreError
from .breaker import Breaker
from .floods import Floods
from .topology import Topology


class Script:
    def __init__(self, *names: str) -> None:
        self.source = b"\n".join((files(__package__) / "lua" / f"{name}.lua").read_bytes() for name in names)
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


COUNT = Script("prelude", "algorithms", "lockout", "batch")
NEWS = Script("news")
BOARD = Script("board")

_TIME = struct.Struct("<d")
_STEP = struct.Struct("<11d")
_READING = struct.Struct("<6q")
_as_reading = partial(tuple.__new__, Reading)  # a third of the time of Reading(*numbers)


@lru_cache(maxsize=1024)
def _packed(step: tuple[Any, ...]) -> bytes:
    meter, action, cost, at, extra = step
    return _STEP.pack(*meter, action, cost, at, *extra)


class RedisStore:
    def __init__(self, topology: Topology, prefix: str) -> None:
        self.topology = topology
        self.prefix = prefix
        self._floods = Floods()
        self._suspect = "{probe}"  # the hash tag of the last failure, which leads to the same Cluster node
        self.breaker = Breaker(lambda: self._run([PROBE._replace(key=self._suspect + "probe")]))

    def run(self, steps: Sequence[Step]) -> Reply:
        if reply := self._floods.recall(steps):
            return reply
        with self.breaker:
            reply = self._run_by_slot(steps) if self.topology.sharded() else self._run(steps)
        self._floods.note(steps, reply)
        return reply

    def _run(self, steps: Sequence[Step]) -> Reply:
        keys, packed = [], _TIME.pack(clock.frozen)
        for step in steps:
            keys.append((self.prefix + step.key).encode())
            packed += _packed(step[1:])
        raw = self._call(COUNT, keys, packed)
        return Reply(raw[:1] == b"Y", list(map(_as_reading, _READING.iter_unpack(raw[1:]))))

    def _run_by_slot(self, steps: Sequence[Step]) -> Reply:
        """A script cannot span Cluster slots, so a late refusal refunds the earlier slots."""
        slots: dict[str, list[Step]] = {}
        for step in steps:
            slots.setdefault(step.key.partition("}")[0], []).append(step)
        readings: dict[str, Reading] = {}
        taken: list[list[Step]] = []
        admitted = True
        for group in slots.values():
            # After a refusal the rest are only read, for a true Retry-After.
            reply = self._run(group if admitted else [step._replace(action=LOOK) for step in group])
            admitted = admitted and reply.admitted
            if admitted:
                taken.append(refunds(group, reply))
            readings.update(zip([step.key for step in group], reply.readings, strict=True))
        for group in () if admitted else filter(None, taken):
            readings.update(zip([step.key for step in group], self._run(group).readings, strict=True))
        return Reply(admitted, [readings[step.key] for step in steps])

    def announce(self, topic: str) -> None:
        self._ask(NEWS, "news", "", f"{secrets.token_hex(8)} {topic}", 0)

    def news(self, cursor: str) -> tuple[str, list[str] | None]:
        entries = self._ask(NEWS, "news", cursor, secrets.token_hex(8), 1)
        topics = [entry.partition(" ")[2] for entry in entries[:-1]]
        return entries[0], topics if entries[-1] == cursor else None

    def pin(self, board: str, note: str, life: int) -> None:
        self._ask(BOARD, board, clock.frozen, BOARD_SIZE, note, life)

    def unpin(self, board: str, note: str) -> None:
        self.pin(board, note, 0)

    def pinned(self, board: str, most: int) -> list[str]:
        return self._ask(BOARD, board, clock.frozen, most)

    def clear(self) -> None:
        self._floods = Floods()
        pattern = re.sub(r"([][*?\\])", r"\\\1", self.prefix) + "{*"
        with self.breaker:
            for key in self.topology.scan(pattern.encode()):
                self.topology.send(key, [b"UNLINK", key])

    def _ask(self, script: Script, name: str, *args: object) -> list[str]:
        key = self.prefix + counter_key(name, "")
        with self.breaker:
            found = self._call(script, [key.encode()], *[str(arg).encode() for arg in args])
        return [item.decode() for item in found or ()]

    def _call(self, script: Script, keys: list[bytes], *args: bytes) -> Any:
        rest = [b"%d" % len(keys), *keys, *args]
        try:
            try:
                return self.topology.send(keys[0], [b"EVALSHA", script.sha, *rest])
            except NoScriptError:  # nothing ran, so sending it again cannot count twice
                return self.topology.send(keys[0], [b"EVAL", script.source, *rest])
        except StoreError:
            self._suspect = keys[0].decode().removeprefix(self.prefix).partition("}")[0] + "}"
            raise
