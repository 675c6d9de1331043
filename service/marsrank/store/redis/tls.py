"""TLS to servers that a cluster or Sentinel names by IP address, while their certificates hold DNS names."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redis.asyncio.connection import SSLConnection

from marsrank.errors import MarsrankError
from marsrank.store.redis.url import RedisUrl

_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address


def connection_class(url: RedisUrl, announced: Mapping[tuple[str, int], str], *bases: type) -> type[SSLConnection]:
    """A connection that accepts a certificate for the server's address, for the host name that it announces, or for
    a host in the URL. The options are bound here because RedisCluster does not pass them all on."""
    # Without a password, OpenSSL would ask for one on the terminal.
    options = {"ssl_password": ""} | url.tls
    _check_files(options)

    class TlsConnection(SSLConnection):
        def __init__(self, **arguments: Any) -> None:
            super().__init__(**arguments, **options)
            self._name = ""

        def _connection_arguments(self) -> Mapping[str, Any]:
            return {**super()._connection_arguments(), "server_hostname": self._name}

        async def _connect(self) -> None:
            in_url = [host for host, port in sorted(url.addresses, key=lambda address: address[1] != self.port)]
            names = [self._name, announced.get((self.host, self.port)), self.host, *in_url]
            *others, last = dict.fromkeys(filter(None, names))
            for name in (*others, last):
                self._name = name
                try:
                    await super()._connect()  # type: ignore[no-untyped-call]
                    return
                except ssl.SSLCertVerificationError as error:
                    if name == last or error.verify_code not in _NAME_MISMATCH:
                        raise

    return type("TlsConnection", (*bases, TlsConnection), {})


def _check_files(options: dict[str, Any]) -> None:
    for name in "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile":
        if name in options and not Path(options[name]).exists():
            raise MarsrankError(f"the store URL's {name} does not exist: {options[name]}")
    try:
        SSLConnection(**options).ssl_context.get()
    except (OSError, TypeError) as error:
        raise MarsrankError(f"the store URL's certificates, key or ssl_password cannot be used: {error}") from None
