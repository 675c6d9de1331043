"""redis-py's connections, with TLS to servers that are named by IP address."""

import asyncio
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redis.asyncio.connection import Connection, SSLConnection

from marsrank.errors import MarsrankError
from marsrank.store.backends.redis.url import RedisUrl

_NAME_MISMATCH = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address
_VERDICT_WAIT_S = 0.2


def connection_class(url: RedisUrl, announced: Mapping[tuple[str, int], str], *bases: type) -> type[Connection]:
    tls = [_tls_class(url, announced)] if url.uses_tls else []
    return type("Connection", (*bases, *tls, Connection), {})


def _tls_class(url: RedisUrl, announced: Mapping[tuple[str, int], str]) -> type[SSLConnection]:
    """A connection that accepts a certificate for the server's address, for the host name that it announces, or for
    a host in the URL. The options are bound here because RedisCluster does not pass them all on."""
    # Without a password, OpenSSL would ask for one on the terminal.
    options: dict[str, Any] = {"ssl_password": ""} | url.tls
    _check_files(options)

    class TlsConnection(SSLConnection):
        was_accepted = False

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
                    await self._hear_verdict()
                    return
                except ssl.SSLCertVerificationError as error:
                    if name == last or error.verify_code not in _NAME_MISMATCH:
                        raise

        async def _hear_verdict(self) -> None:
            """TLS 1.3 refuses a client's certificate after the handshake. If we wrote first, the refusal would be lost
            in a reset, and would look like an outage."""
            if self._reader and not TlsConnection.was_accepted:
                try:
                    await asyncio.wait_for(self._reader.read(1), _VERDICT_WAIT_S)
                except TimeoutError:
                    TlsConnection.was_accepted = True
                except BaseException:
                    await self.disconnect(nowait=True)
                    raise

    return TlsConnection


def _check_files(options: dict[str, Any]) -> None:
    for name in "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile":
        if name in options and not Path(options[name]).exists():
            raise MarsrankError(f"the store URL's {name} does not exist: {options[name]}")
    try:
        SSLConnection(**options).ssl_context.get()
    except (OSError, TypeError) as error:
        raise MarsrankError(f"the store URL's certificates, key or ssl_password cannot be used: {error}") from None
