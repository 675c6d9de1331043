"""A server that only spins for a given time on each request. Its tail is that of the machine and of the client."""

import asyncio
import os
import sys
import time
from typing import Any

import httptools
import uvloop

SPIN_S = float(os.environ["PEER_SPIN_S"])


class Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        until = time.perf_counter() + SPIN_S
        while time.perf_counter() < until:
            pass
        self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")


async def serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
