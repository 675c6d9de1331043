"""One request on a connection, as the protocol hands it to the application."""

import asyncio

from msgspec import Struct
from uvicorn.protocols.http.flow_control import FlowControl

from marsrank.server.errors import Headers, HTTPError


class Exchange(Struct):
    """It takes the place of uvicorn's cycle and ASGI's messages, and has the fields that uvicorn's protocol uses."""

    method: str
    path: str
    raw_path: bytes
    query: bytes
    headers: Headers
    keep_alive: bool
    waits_for_continue: bool
    transport: asyncio.Transport
    flow: FlowControl
    message_event: asyncio.Event  # the connection's, which is set when one of its requests has news
    parts: list[bytes] = []  # of the body: what has arrived and has not been read
    unread_bytes: int = 0
    more_body: bool = True
    disconnected: bool = False
    response_started: bool = False
    response_complete: bool = False

    async def arrival(self) -> None:
        """Waits until there is more of the body, or no more will come."""
        if self.waits_for_continue and not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.waits_for_continue = False
        while self.more_body and not (self.parts or self.disconnected):
            self.flow.resume_reading()
            self.message_event.clear()
            await self.message_event.wait()

    def take(self) -> bytes:
        """What has arrived of the body."""
        if self.disconnected:
            raise HTTPError(400, "ended early", "body")
        part, self.parts, self.unread_bytes = b"".join(self.parts), [], 0
        return part
