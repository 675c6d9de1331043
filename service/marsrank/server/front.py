"""The front door of /v1: the guard, the limits, load shedding and the POST routes, in plain ASGI."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from marsrank.events import now_ms
from marsrank.monitoring.monitor import ENDPOINTS
from marsrank.server.access import Guard, check_read_only
from marsrank.server.posts import POSTS
from marsrank.server.replies import EXPECTED, RefusalError, problem_body, reply_headers, to_refusal
from marsrank.server.service import Service
from marsrank.store.store import StoreError

ENDPOINT_OF = {f"/v1/{name}": number for number, name in enumerate(ENDPOINTS)}
SHED_PATHS = ("/v1/score", "/v1/rank")
PAST_CAPACITY = "the service is past its capacity; try again, or add workers"

log = logging.getLogger("marsrank")


class Front:
    def __init__(self, service: Service, rest: ASGIApp) -> None:
        self._service, self._rest, self._guard = service, rest, Guard(service.settings)
        self._max_body = int(service.settings.max_body_mb * 2**20)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived_ms, service, path, status = now_ms(), self._service, scope["path"], 200
        headers = dict(scope["headers"])
        try:
            read_only = self._guard.check(scope, headers)
            post = POSTS.get(path)
            if post is None:
                return await self._pass_on(scope, receive, send)
            if scope["method"] != "POST":
                raise RefusalError(405, f"{path} takes POST")
            if service.scorer.admission.overloaded and path in SHED_PATHS:
                raise RefusalError(503, PAST_CAPACITY)
            request = post.decoder.decode(await self._body(receive, headers))
            if read_only:
                check_read_only(request)
            body = await post.handle(service, request, arrived_ms)
        except EXPECTED as error:
            if isinstance(error, StoreError):
                service.monitor.store_failed(error)
            refusal = to_refusal(error)
            status, body = refusal.status, problem_body(refusal)
        except Exception:
            log.exception("a request failed")
            status, body = 500, problem_body(RefusalError(500, "marsrank failed; the service's log has the cause"))
        service.monitor.responded(ENDPOINT_OF.get(path, len(ENDPOINTS) - 1), status)
        await send({"type": "http.response.start", "status": status, "headers": reply_headers(status, body)})
        return await send({"type": "http.response.body", "body": body})

    async def _body(self, receive: Receive, headers: dict[bytes, bytes]) -> bytes:
        chunks, size = [], 0
        if int(headers.get(b"content-length", 0)) <= self._max_body:
            while size <= self._max_body:
                message = await receive()
                if message["type"] != "http.request":
                    raise RefusalError(400, "ended early", "body")
                chunks.append(message["body"])
                size += len(chunks[-1])
                if not message.get("more_body") and size <= self._max_body:
                    return b"".join(chunks)
        raise RefusalError(413, f"is larger than the limit of {self._max_body:,} bytes", "body")

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._service.monitor.responded(len(ENDPOINTS) - 1, message["status"])
            await send(message)

        await self._rest(scope, receive, counting_send)
