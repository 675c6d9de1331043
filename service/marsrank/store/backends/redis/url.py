"""Redis URLs: redis-py's own form, plus several hosts, a topology and Sentinel's options.

No message here quotes the URL, since a mistyped one may have its password anywhere."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import parse_url

from marsrank.errors import MarsrankError

SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel")
_LOGIN = ("db", "username", "password")
_TLS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs")
_OPTIONS = (*_LOGIN, "sentinel_username", "sentinel_password", "sentinel_ssl", "ssl", "ssl_check_hostname", *_TLS)


@dataclass(frozen=True)
class RedisUrl:
    description: str
    topology: str  # "", "cluster" or "sentinel"
    addresses: list[tuple[str, int]]
    service: str  # the name under which Sentinel knows the primary
    uses_tls: bool
    sentinel_uses_tls: bool
    # Arguments for redis-py's connections.
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)
    tls: dict[str, Any] = field(repr=False)


def parse(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    scheme, topology = scheme.lower(), scheme.lower().partition("+")[2]
    location, _, query = rest.partition("?")
    location, _, path = location.partition("/")
    if "@" in path + query or "#" in rest:
        raise _bad("has a stray @ or #; percent-encode / ? # and @ in a password")
    userinfo, _, hosts = location.rpartition("@")
    service, _, db = path.partition("/") if topology == "sentinel" else ("", "", path)
    if topology == "sentinel" and not service:
        raise _bad("must name the primary, as in redis+sentinel://host:26379/mymaster")
    addresses = [_address(host, 26379 if service else 6379) for host in hosts.split(",")]
    if len(addresses) > 1 and not topology:
        raise _bad("names several hosts, which needs redis+cluster:// or redis+sentinel://")

    try:  # a + in a password is no space
        options: dict[str, Any] = dict(parse_url(f"redis://?{query.replace('+', '%2B')}"))
        options["db"] = int(db.strip("/") or options.get("db", 0))
    except ValueError:
        raise _bad("has a database that is no number, or an option with a bad value") from None
    if options.keys() - set(_OPTIONS):
        raise _bad(f"has an unknown option; the options are {', '.join(_OPTIONS)}")
    if options["db"] < 0 or (options["db"] and topology == "cluster"):
        raise _bad("names a database that cannot exist; a cluster has only database 0")
    username, _, password = map(unquote, userinfo.partition(":"))
    options |= {name: value for name, value in (("username", username), ("password", password)) if value}

    uses_tls = scheme.startswith("rediss") or _flag(options, "ssl", False)
    tls = {name: options[name] for name in _TLS if name in options}
    if tls and not uses_tls:
        raise _bad("has TLS options but no TLS; use rediss:// or add ssl=true")
    if tls.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise _bad("must give ssl_cert_reqs as required, optional or none")
    return RedisUrl(
        description=f"{scheme}://{hosts}{'/' if path else ''}{path}",
        topology=topology,
        addresses=addresses,
        service=unquote(service),
        uses_tls=uses_tls,
        sentinel_uses_tls=_flag(options, "sentinel_ssl", uses_tls),
        login={name: options.get(name) for name in _LOGIN},
        sentinel_login={name: options.get(f"sentinel_{name}") for name in ("username", "password")},
        tls=tls | {"ssl_check_hostname": _flag(options, "ssl_check_hostname", True)},
    )


def _address(text: str, default_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0:
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise _bad("needs a host and a valid port, as in redis://localhost:6379/0")


def _flag(options: dict[str, Any], name: str, default: bool) -> bool:
    value = str(options.get(name, default)).lower()
    if value not in ("true", "1", "yes", "false", "0", "no"):
        raise _bad(f"must give {name} as true or false")
    return value in ("true", "1", "yes")


def _bad(cause: str) -> MarsrankError:
    return MarsrankError(f"the store URL {cause}")
