"""Connecting to a host as OpenSSH would, by the user's SSH configuration."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import asyncssh

from inferpace.remote.jobs import Lost

_ADDRESS = re.compile(r"(?:(?P<username>.+)@)?(?P<host>[^:]+|\[.+\])(?::(?P<port>\d{1,5}))?")
_MOST_JUMPS = 8


class _Hop(NamedTuple):
    options: dict[str, Any]
    jumps: str | None
    """Its ProxyJump."""


async def connect(
    name: str, config: Path | None, timeout: float, connections: ExitStack
) -> asyncssh.SSHClientConnection:
    """A connection to the host, through its jump hosts if it has any. `connections` ends them."""
    route = [_hop(name, config)]
    while jumps := route[0].jumps:
        if len(route) > _MOST_JUMPS:
            raise Lost("its ProxyJump settings lead in a circle")
        route[:0] = [_hop(jump.strip(), config) for jump in jumps.split(",")]
    connection = None
    for options, _ in route:
        connection = await asyncssh.connect(**options, tunnel=connection, connect_timeout=timeout)
        connections.callback(connection.abort)  # To close politely, a frozen host must answer.
    assert connection
    return connection


def _hop(name: str, config: Path | None) -> _Hop:
    """The options for connecting to one host, without the files of keys that are missing.

    OpenSSH passes over such a file, whereas asyncssh would give up.
    """
    address = _ADDRESS.fullmatch(name)
    parts = address.groupdict() if address else {}
    options: dict[str, Any] = {key: part for key, part in parts.items() if part}
    options["host"] = options.get("host", name).strip("[]")
    if "port" in options:
        options["port"] = int(options["port"])
    if config:
        options["config"] = [config]
    found: Any = asyncssh.SSHClientConnectionOptions(
        **options, client_keys=None, agent_identities=None
    )
    if found.known_hosts is None:  # To asyncssh this means that any key will do.
        raise Lost("the SSH configuration names no file of known host keys; add one")
    if found.known_hosts:
        options["known_hosts"] = _existing(found.known_hosts) or asyncssh.SSHKnownHosts()
    if identities := found.config.get("IdentityFile"):
        options["client_keys"], options["ignore_encrypted"] = _existing(identities), True
    if certificates := found.config.get("CertificateFile"):
        options["client_certs"] = _existing(certificates)
    return _Hop(options, found.tunnel)


def _existing(files: Iterable[str]) -> list[str]:
    return [file for file in files if Path(file).expanduser().is_file()]
