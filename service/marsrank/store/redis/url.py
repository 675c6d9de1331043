"""Redis URLs. No message here quotes the URL, since a mistyped one may have its password anywhere."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from marsrank.errors import MarsrankError

Address = tuple[str, int]

SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs")
_OPTIONS = (
    *("db", "username", "password", "sentinel_username", "sentinel_password", "sentinel_ssl"),
    *("ssl", "ssl_check_hostname", *_TLS_OPTIONS),
)
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")


@dataclass(frozen=True)
class Login:
    """Arguments for a redis-py connection."""

    tls: bool
    options: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class RedisUrl:
    description: str
    topology: str  # "", "cluster" or "sentinel"
    addresses: list[Address]
    service: str  # the name under which Sentinel knows the primary
    login: Login
    sentinel_login: Login


def parse(url: str) -> RedisUrl:
    try:
        scheme, rest = url.split("://", 1)
        location = re.split("[/?#]", rest, maxsplit=1)[0]
        parts = urlsplit("//host" + rest[len(location) :])
    except ValueError:
        raise _bad("cannot be read") from None
    if "@" in parts.path + parts.query or "#" in rest:
        raise _bad("has a stray @ or #; percent-encode / ? # and @ in a password")
    scheme = scheme.lower()
    topology = scheme.partition("+")[2]
    userinfo, _, hosts = location.rpartition("@")
    username, _, password = map(unquote, userinfo.partition(":"))
    query = {
        name: unquote(value) for name, _, value in (pair.partition("=") for pair in parts.query.split("&") if pair)
    }
    if query.keys() - set(_OPTIONS):
        raise _bad(f"has an unknown option; the options are {', '.join(_OPTIONS)}")

    path = [unquote(part) for part in parts.path.split("/") if part]
    if topology == "sentinel" and not path:
        raise _bad("must name the primary, as in redis+sentinel://host:26379/mymaster")
    service = path.pop(0) if topology == "sentinel" else ""
    db = "/".join(path) or query.get("db", "0")
    if not db.isdecimal() or (topology == "cluster" and int(db)):
        raise _bad("must give its database as a number, and a cluster has only database 0")
    addresses = [_address(host, 26379 if service else 6379) for host in hosts.split(",")]
    if len(addresses) > 1 and not topology:
        raise _bad("names several hosts, which needs redis+cluster:// or redis+sentinel://")

    tls = scheme.startswith("rediss") or _flag(query, "ssl", False)
    tls_options: dict[str, Any] = {name: query[name] for name in _TLS_OPTIONS if name in query}
    if tls_options and not tls:
        raise _bad("has TLS options but no TLS; use rediss:// or add ssl=true")
    if query.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise _bad("must give ssl_cert_reqs as required, optional or none")
    tls_options["ssl_check_hostname"] = _flag(query, "ssl_check_hostname", True)

    def login(tls: bool, **options: object) -> Login:
        return Login(tls, options | tls_options if tls else options)

    return RedisUrl(
        f"{scheme}://{hosts}{parts.path}",
        topology,
        addresses,
        service,
        login(tls, db=int(db), username=username or query.get("username"), password=password or query.get("password")),
        login(
            _flag(query, "sentinel_ssl", tls),
            username=query.get("sentinel_username"),
            password=query.get("sentinel_password"),
        ),
    )


def _address(text: str, default_port: int) -> Address:
    match = _HOST.fullmatch(text)
    if not match or not 0 < int(match[3] or default_port) < 65_536:
        raise _bad("needs a host and a valid port, as in redis://localhost:6379/0")
    return match[1] or match[2], int(match[3] or default_port)


def _flag(query: dict[str, str], name: str, default: bool) -> bool:
    value = query.get(name, str(default)).lower()
    if value not in ("true", "1", "yes", "false", "0", "no"):
        raise _bad(f"must give {name} as true or false")
    return value in ("true", "1", "yes")


def _bad(cause: str) -> MarsrankError:
    return MarsrankError(f"the store URL {cause}")
