"""RedisStore, which does a store's jobs with Lua scripts, and a check of the Redis user's permissions.

The check names exactly what the ACL lacks. Redis's own errors may name neither the key nor the script's
command, and a command that is seldom used would otherwise fail only much later.

Every counter expires once its window or period no longer counts. Beyond its own size, it takes some 55
bytes for its expiry and Redis's tables.

Of the manual's ACL line, `+select` is needed only for a database other than 0, `+client|setname` only with
`client_name`, and `+cluster|slots` and `+asking` only on a cluster.
"""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core import clock
from ...core.errors import StoreError
from ...core.operations import (
    PEEK,
    CounterResult,
    Journal,
    OpenJournal,
    Operation,
    Operations,
    Reply,
    counter_key,
    journal_amounts,
    refunds,
)
from ..base import INDEX_SIZE, JOURNAL_TTL, PROBE, topics_since
from ..shared import RefusalCache, SharedStore
from .cluster import Cluster
from .encoding import (
    CHANGES,
    INDEX,
    JOURNAL,
    OPEN_JOURNALS,
    PERMISSIONS,
    Script,
    ScriptCall,
    counting_call,
    decode,
    escape_pattern,
    pack_command,
    pack_time,
    script_call,
    with_source,
)
from .pool import NoScript, WrongNode, as_outage
from .topology import Topology

CHANGES_KEY = "news"
JOURNALS_KEY = counter_key("journal", "")  # the list of journals; a journal's own key has its id after this
RULES_KEY = counter_key("rules", "")

# Redis 6.2 and 7.0 use the second wording for a command in a script.
_DENIED = re.compile("no permissions|user executing the script", re.IGNORECASE)
_KEY_DENIED = re.compile("permissions to access .*key")
_TAG_COUNT = 1000  # enough for one to fall on each node of a cluster


class RedisStore(SharedStore):
    def __init__(self, topology: Topology, prefix: str) -> None:
        super().__init__("Redis")
        self.prefix = prefix
        self._topology = topology
        self._failed_tag = "probe"

    def check(self) -> None:
        try:
            super().check()
        except StoreError as error:
            if is_denial(error):
                check_permissions(self._topology)  # raises an error that names what is missing
            raise
        check_permissions(self._topology)

    def publish_change(self, topic: str) -> None:
        self._call_on_key(CHANGES, CHANGES_KEY, "", f"{secrets.token_hex(8)} {topic}", "always")

    def changes_since(self, cursor: str) -> tuple[str, list[str] | None]:
        changes = self._call_on_key(CHANGES, CHANGES_KEY, cursor, secrets.token_hex(8), "if-empty")
        with self._reading():
            return topics_since(cursor, changes)

    def index_add(self, index: str, entry: str, ttl: int) -> None:
        self._call_on_key(INDEX, index, clock.frozen, INDEX_SIZE, entry, ttl)

    def index_remove(self, index: str, entry: str) -> None:
        self.index_add(index, entry, 0)

    def index_list(self, index: str, count: int) -> list[str]:
        return self._call_on_key(INDEX, index, clock.frozen, count)

    def open_journals(self) -> list[OpenJournal]:
        with self._reading():
            now, *found = self._send(script_call(OPEN_JOURNALS, 1, pack_time(clock.frozen)), [JOURNALS_KEY])
            opened = {name.decode(): int(float(at)) for name, at in zip(found[::2], found[1::2], strict=True)}
            return [OpenJournal(journal_id, at, int(now) - at) for journal_id, at in opened.items()]

    def read_journal(self, journal_id: str) -> dict[str, int]:
        found = self._command(b"HGETALL", JOURNALS_KEY + journal_id)
        with self._reading():
            return {note.decode(): int(amount) for note, amount in zip(found[::2], found[1::2], strict=True)}

    def delete_journal(self, journal_id: str) -> None:
        self._command(b"UNLINK", JOURNALS_KEY + journal_id)
        self._command(b"ZREM", JOURNALS_KEY, journal_id.encode())

    def save_rules(self, text: str) -> None:
        self._command(b"SET", RULES_KEY, text.encode(), b"PX", b"%d" % JOURNAL_TTL)

    def saved_rules(self) -> str | None:
        found = self._command(b"MGET", RULES_KEY)
        with self._reading():
            return found[0].decode() if found[0] else None

    def clear(self) -> None:
        self._refusals = RefusalCache()
        pattern = escape_pattern(self.prefix) + "{*"
        with self._guarded(), as_outage("delete the keys"):
            for key in self._topology.scan(pattern.encode()):
                self._topology.server.send(pack_command(b"UNLINK", key), key)

    def _decide(self, operations: Operations, journal: Journal | None, is_one_slot: bool = False) -> Reply:
        if not is_one_slot and self._topology.server.is_cluster:
            return self._decide_in_cluster(operations, journal)
        call = counting_call(clock.frozen, journal is not None, *operations.values())
        if journal is None:
            return decode(self._send(call, operations), len(operations))
        keys, notes = (
            [*operations, JOURNALS_KEY, JOURNALS_KEY + journal.id],
            map(journal.notes.get, operations),
        )
        return decode(self._send(call, keys, [journal.id, *notes]), len(operations))

    def _decide_in_cluster(self, operations: Operations, journal: Journal | None) -> Reply:
        reply = self._run_by_slot(operations)
        if journal and (amounts := journal_amounts(journal, operations, reply)):
            lines = [str(each).encode() for line in amounts.items() for each in line]
            call = script_call(JOURNAL, 2, pack_time(clock.frozen), journal.id.encode(), *lines)
            self._send(call, [JOURNALS_KEY, JOURNALS_KEY + journal.id])
        return reply

    def _run(self, operations: Operations) -> Reply:
        return self._decide(operations, None, is_one_slot=True)

    def _command(self, name: bytes, key: str, *arguments: bytes) -> Any:
        full_key = (self.prefix + key).encode()
        with self._guarded():
            return self._topology.server.send(pack_command(name, full_key, *arguments), full_key)

    def _run_by_slot(self, operations: Operations) -> Reply:
        """A script cannot span Cluster slots, so each slot gets a call, and a refusal refunds the others."""
        slots: dict[str, dict[str, Operation]] = {}
        for key, operation in operations.items():
            slots.setdefault(_tag_of(key), {})[key] = operation
        results: dict[str, CounterResult] = {}
        undoing: list[Operations] = []
        admitted = True
        for group in slots.values():
            if not admitted:  # the remaining limits are only read, for a true Retry-After
                group = {key: operation._replace(action=PEEK) for key, operation in group.items()}
            reply = self._run(group)
            results.update(zip(group, reply.results, strict=True))
            admitted = admitted and reply.admitted
            if admitted and (undo := refunds(group, reply)):
                undoing.append(undo)
        if not admitted:
            for undo in undoing:
                results.update(zip(undo, self._run(undo).results, strict=True))
        return Reply(admitted, tuple(results[key] for key in operations))

    def _probe(self) -> None:
        # The probe uses the tag of the call that failed, in order to reach the same Cluster node. An answer
        # from another node would prove nothing.
        self._run({counter_key(self._failed_tag, "probe"): PROBE})

    def _call_on_key(self, script: Script, name: str, *arguments: object) -> list[str]:
        call = script_call(script, 1, *[str(each).encode() for each in arguments])
        with self._reading():
            found = self._send(call, [counter_key(name, "")])
            return [item.decode() for item in found or ()]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Guards a block that parses a reply. A reply that cannot be parsed counts as an outage."""
        with self._guarded(), as_outage("read Redis's reply"):
            yield

    def _send(self, call: ScriptCall, keys: Collection[str], more: Iterable[str | None] = ()) -> Any:
        """Under Cluster the keys must all have one tag, so any of them leads to the right node."""
        script, command, after_keys = call
        routing_key = b""
        for key in keys:
            routing_key = (self.prefix + key).encode()
            command += b"$%d\r\n%b\r\n" % (len(routing_key), routing_key)
        command += after_keys
        for text in more:
            argument = text.encode() if text else b""
            command += b"$%d\r\n%b\r\n" % (len(argument), argument)
        try:
            server = self._topology.server
            try:
                return server.send(command, routing_key)
            except NoScript:  # nothing ran, so sending it again cannot count twice
                return server.send(with_source(command, script), routing_key)
        except StoreError as error:
            self._failed_tag = _tag_of(next(iter(keys)))
            if isinstance(error, WrongNode):  # the address has come to lead to a cluster
                self._topology.clear_server()
            raise


def is_denial(error: object) -> bool:
    return bool(_DENIED.search(str(error)))


def check_permissions(topology: Topology) -> None:
    """Raises StoreError if a permission is missing. Each cluster node has its own ACL, so each is asked."""
    try:
        denied = _denied_commands(topology)
    except StoreError as error:
        if not _KEY_DENIED.search(str(error)):
            raise
        raise StoreError(
            f"The Redis user may not read and write keys that begin with {topology.prefix!r}. "
            f"Add this to its ACL: ~{escape_pattern(topology.prefix)}*"
        ) from error
    if denied:
        rules = " ".join(f"+{name.lower()}" for name in denied)
        raise StoreError(f"The Redis user may not run {', '.join(denied)}. Add this to its ACL: {rules}")


def _denied_commands(topology: Topology) -> list[str]:
    server = topology.server
    candidates = ((topology.prefix + counter_key(str(tag), "acl")).encode() for tag in range(_TAG_COUNT))
    if isinstance(server, Cluster):
        keys = server.one_key_each(candidates)
        for key in keys:  # a script cannot run ASKING
            server.send(pack_command(b"ASKING"), key)
    else:
        keys = [next(candidates)]
    replies = [server.send(pack_command(b"EVAL", PERMISSIONS.source, b"1", key), key) for key in keys]
    with as_outage("read Redis's reply"):
        return sorted({name.decode() for reply in replies for name, error in reply if is_denial(error)})


def _tag_of(key: str) -> str:
    return key.partition("}")[0].removeprefix("{")
