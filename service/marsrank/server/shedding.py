"""Refuses scoring requests past capacity, before uvicorn has made a task for them.

A refusal through ASGI costs a third of a small score, so a flood of them would take much of the capacity that shedding
protects. This is a short cut for the usual request. `Front` gives the same reply to all others.
"""

from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from marsrank.server.app import App
from marsrank.server.front import ENDPOINT_OF, PAST_CAPACITY, SHED_PATHS
from marsrank.server.replies import RefusalError, problem_body, reply_headers

_ENDPOINT_OF_URL = {path.encode(): ENDPOINT_OF[path] for path in SHED_PATHS}
_BODY = problem_body(RefusalError(503, PAST_CAPACITY))
_REPLY = b"".join((STATUS_LINE[503], *(b"%b: %b\r\n" % pair for pair in reply_headers(503, _BODY)), b"\r\n", _BODY))


class SheddingProtocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._service = cast(App, self.app).state.service

    def on_headers_complete(self) -> None:
        if self._service.scorer.admission.overloaded and self.url in _ENDPOINT_OF_URL and self._is_usual():
            self._service.monitor.responded(_ENDPOINT_OF_URL[self.url], 503)
            self.transport.write(_REPLY)
            self.on_response_complete()
        else:
            super().on_headers_complete()

    def _is_usual(self) -> bool:
        return (
            # Replies keep their order, and uvicorn drops a body that arrives when the last reply is complete.
            self.cycle is not None
            and self.cycle.response_complete
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and not self.flow.write_paused
        )
