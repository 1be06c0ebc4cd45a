"""Naming what the Redis user's ACL lacks.

Redis's own errors may name neither a key nor a script's command, and some commands are seldom used.
"""

import re

from ...core.errors import StoreError
from ...core.operations import counter_key
from .cluster import Cluster
from .encoding import PERMISSIONS, escape_pattern, pack_command
from .errors import as_outage
from .topology import Topology

# Redis 6.2 and 7.0 use the second wording for a command in a script.
_DENIED = re.compile("no permissions|user executing the script", re.IGNORECASE)
_KEY_DENIED = re.compile("permissions to access .*key")
_TAG_COUNT = 1000  # enough for one to fall on each node of a cluster


def is_denial(error: object) -> bool:
    return bool(_DENIED.search(str(error)))


def check_permissions(topology: Topology) -> None:
    """Raises StoreError if one is missing. Each node of a cluster has an ACL of its own, so each is asked."""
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
