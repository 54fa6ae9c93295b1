"""Reads a database URL as libpq would, and connects to the first of its hosts that answers.

asyncpg knows only some of libpq's parameters, and sends the rest to Postgres as settings, which Postgres refuses. Here
each of the rest is carried out, dropped if it changes nothing, or refused by name. No message quotes the URL, since it
may hold a password.
"""

import asyncio
import configparser
import os
import random
import re
import socket
import ssl
from contextlib import suppress
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import asyncpg

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

_CONNECT_SECONDS, _LONGEST_CONNECT_SECONDS = 3, 3600
_HEAD_START_SECONDS = 1
"""Well below the time that the health check allows, so that a silent host is no outage."""
_HOST = re.compile(r"(\[[^\]]+\]|[^:@\[\]]*)(:[0-9]{0,5})?")
_VERIFY_INSTEAD = "put sslmode=verify-full&sslrootcert=system in its place, which proves the server by its certificate"
_LIMITED = {
    "channel_binding": (("disable", "prefer"), f"bind a login to its TLS channel; {_VERIFY_INSTEAD}"),
    "gssencmode": (("disable", "prefer"), f"encrypt with GSSAPI; {_VERIFY_INSTEAD}"),
    "require_auth": ((), f"insist on a way to log in; {_VERIFY_INSTEAD}"),
    "requirepeer": ((), "check who owns a socket; take it out, and guard the socket's folder"),
    "sslcertmode": (("allow",), "forbid or insist on a client certificate; take it out"),
    "sslcrldir": ((), "read a folder of revocation lists; name one file in sslcrl"),
    "sslsni": (("1",), "keep the host's name out of the TLS handshake; take it out"),
    "gssdelegation": (("0",), "delegate credentials; take it out"),
    "hostaddr": ((), "take an address apart from the host's name; give only the host"),
}
"""For each parameter, the values that ask for nothing beyond what the driver does, and what it cannot do."""
_VARIABLES = {
    name: "PG" + name.replace("_", "").upper()
    for name in (*_LIMITED, "sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl")
}
"""The driver reads some of libpq's variables, so the security that the others ask for must not be passed over."""
_DROPPED = ("client_encoding", "sslcompression", "pgbouncer", "supa", "connection_limit", "pool_timeout")
"""Text is always UTF-8, and Postgres 14 compresses nothing. The rest are for other clients, or read by the settings."""
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


class Connector:
    """Raises ValueError, which names the parameter, for a URL that cannot be used as it asks."""

    def __init__(self, url: str) -> None:
        login, hosts, path, parameters = _split(url)
        is_socket = hosts == [""] and parameters.get("host", "").startswith("/")
        # The embedded database is no business of these variables.
        variables = {name: os.environ[it] for name, it in _VARIABLES.items() if os.environ.get(it) and not is_socket}
        if "service" in parameters:  # The driver reads the file and the variables itself, and skips what it lacks.
            _drop_or_refuse(variables | _service(parameters["service"]) | parameters)
        else:
            parameters = variables | parameters
        _drop_or_refuse(parameters)
        if name := parameters.pop("fallback_application_name", None):
            parameters.setdefault("application_name", name)
        self._seconds = _take_number(parameters, "connect_timeout", _CONNECT_SECONDS) or _LONGEST_CONNECT_SECONDS
        self._keepalives = _take_number(parameters, "keepalives", 1)
        self._tcp_options = {option: _take_number(parameters, name, 0) for name, option in _TCP_OPTIONS.items()}
        self._tls = _take_tls(parameters)
        is_shuffled = parameters.pop("load_balance_hosts", "") == "random"

        places = [(host, parameters) for host in hosts] if hosts != [""] else [("", it) for it in _by_host(parameters)]
        # A standby that answers sooner than the primary must not be taken for it.
        writable = {"target_session_attrs": "read-write"} if len(places) > 1 else {}
        self._urls = [f"postgresql://{login}{host}{path}?{urlencode(own | writable)}" for host, own in places]
        self.host = random.randrange(len(places)) if is_shuffled else 0
        """The index of the host that answered last. It is asked first."""

    async def connect(self, **options: Any) -> Connection:
        """Raises OSError. The other hosts are all asked once the first has failed, or has had its head start."""
        if len(self._urls) == 1:
            return await self._open(0, options)
        first = asyncio.create_task(self._open(self.host, options))
        attempts, chosen = {first: self.host}, None
        try:
            await asyncio.wait([first], timeout=_HEAD_START_SECONDS)
            if not first.done() or first.exception():
                others = [host for host in range(len(self._urls)) if host != attempts[first]]
                attempts |= {asyncio.create_task(self._open(host, options)): host for host in others}
            while not (chosen := next((it for it in attempts if it.done() and not it.exception()), None)):
                if not (pending := [it for it in attempts if not it.done()]):
                    causes = sorted(f"host {host + 1}: {it.exception()}" for it, host in attempts.items())
                    raise ConnectionError("; ".join(causes))
                await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            self.host = attempts[chosen]
            return chosen.result()
        finally:
            for attempt in attempts.keys() - {chosen}:
                attempt.cancel()
                attempt.add_done_callback(_discard)

    async def _open(self, host: int, options: dict[str, Any]) -> Connection:
        try:
            url = self._urls[host]
            connection: Connection = await asyncpg.connect(url, ssl=self._tls, timeout=self._seconds, **options)
        except TimeoutError:
            raise TimeoutError(f"no answer within {self._seconds} seconds") from None
        except (asyncpg.PostgresError, asyncpg.InternalClientError, OverflowError) as error:
            raise ConnectionRefusedError(str(error)) from None
        self._keep_alive(connection)
        return connection

    def _keep_alive(self, connection: Connection) -> None:
        # The driver has no public way to its socket.
        wire = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
        if wire is None or wire.family == socket.AF_UNIX or not self._keepalives:
            return
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in self._tcp_options.items():
            if value:
                with suppress(AttributeError, OSError):  # As with libpq, a system that lacks an option goes without.
                    wire.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _service(name: str) -> dict[str, str]:
    """The parameters that libpq's service file has under this name."""
    services = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):  # The driver reports it.
        services.read(os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf"))
    return dict(services[name]) if name in services else {}


def _discard(attempt: "asyncio.Task[Connection]") -> None:
    if not attempt.cancelled() and not attempt.exception():
        attempt.result().terminate()


def _split(url: str) -> tuple[str, list[str], str, dict[str, str]]:
    """Gives `user:password@`, each `host:port`, the path and the parameters."""
    # `urlsplit` takes brackets for one IPv6 address, and refuses a list of them.
    authority, rest = re.findall(r"://([^/?#]*)(.*)", url, re.DOTALL)[0]
    login, at, hosts = authority.rpartition("@")
    parts = urlsplit(f"//{rest}")
    with suppress(ValueError):
        parameters = dict(parse_qsl(parts.query, strict_parsing=True))
        is_cut_short = "#" in url or "@" in parts.path + "".join(parameters)
        if all(map(_HOST.fullmatch, hosts.split(","))) and not is_cut_short:
            return quote(login, safe="%:") + at, hosts.split(","), parts.path, parameters
    raise ValueError(
        "its URL is not like postgresql://user:password@host:5432/name?parameter=value; "
        "in a password, write / as %2F, ? as %3F and # as %23"
    )


def _by_host(parameters: dict[str, str]) -> list[dict[str, str]]:
    """Hosts may also be listed as `?host=a,b&port=1,2`."""
    hosts, ports = parameters.get("host", "").split(","), parameters.get("port", "").split(",")
    if len(hosts) == 1:
        return [parameters]
    if len(ports) not in (1, len(hosts)):
        raise ValueError("the URL's port must be one number, or one for each host")
    return [parameters | {"host": host, "port": ports[index % len(ports)]} for index, host in enumerate(hosts)]


def _drop_or_refuse(parameters: dict[str, str]) -> None:
    for name, (harmless, lack) in _LIMITED.items():
        if (value := parameters.pop(name, None)) not in (None, *harmless):
            source = _VARIABLES[name] if value == os.environ.get(_VARIABLES[name]) else name
            raise ValueError(f"{source}={value} is refused, since Waypost's driver cannot {lack}")
    for name in _DROPPED:
        parameters.pop(name, None)


def _take_number(parameters: dict[str, str], name: str, default: int) -> int:
    text = parameters.pop(name, str(default))
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise ValueError(f"the URL's {name} must be a whole number")
    return max(int(text), 0)


def _take_tls(parameters: dict[str, str]) -> ssl.SSLContext | None:
    """Gives a context for `sslrootcert=system`. In every other case the driver makes its own."""
    for name, asks, does_not in (("ssl", "true", "false"), ("requiressl", "1", "0")):
        if (value := parameters.pop(name, does_not)) not in (asks, does_not):
            raise ValueError(f"the URL's {name} must be {asks} or {does_not}; sslmode has more choices")
        if value == asks and not parameters.get("sslmode", "").startswith("verify"):
            parameters["sslmode"] = "require"
    trusts_system, is_off = parameters.get("sslrootcert") == "system", parameters.get("sslmode") == "disable"
    if trusts_system and is_off:
        raise ValueError("sslrootcert=system asks for a verified server, and sslmode=disable for no TLS; take one out")
    if trusts_system:
        del parameters["sslrootcert"]
    elif is_off or parameters.get("sslmode", "prefer") in ("allow", "prefer"):
        return None
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in parameters and not os.access(parameters[name], os.R_OK):
            raise ValueError(f"{name} names {parameters[name]}, which cannot be read")
    return _trusting_system(parameters) if trusts_system else None


def _trusting_system(parameters: dict[str, str]) -> ssl.SSLContext:
    """Anyone can get a certificate from a public authority, so the host's name is checked whatever `sslmode` says."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()
    context.set_alpn_protocols(["postgresql"])
    if "sslcert" in parameters:
        context.load_cert_chain(parameters["sslcert"], parameters.get("sslkey"), parameters.get("sslpassword", ""))
    if "sslcrl" in parameters:
        context.load_verify_locations(parameters["sslcrl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    for name, bound in (
        ("ssl_min_protocol_version", "minimum_version"),
        ("ssl_max_protocol_version", "maximum_version"),
    ):
        if name in parameters:
            if parameters[name] not in ("TLSv1.2", "TLSv1.3"):
                raise ValueError(f"the URL's {name} must be TLSv1.2 or TLSv1.3")
            setattr(context, bound, ssl.TLSVersion[parameters[name].replace(".", "_")])
    return context
