"""The names of a namespace's keys."""

from binascii import b2a_base64
from hashlib import blake2b

from marsrank.errors import MarsrankError


class Keys:
    def __init__(self, namespace: str) -> None:
        if not namespace or "{" in namespace or "}" in namespace:
            raise MarsrankError("the namespace must not be empty or hold braces, which Redis Cluster reads as a tag")
        self._user = f"{namespace}:u:".encode()
        # One hash tag keeps the catalogue on one cluster node, so a failover can only lose its latest writes.
        catalog = f"{namespace}:{{catalog}}:".encode()
        self.log = catalog + b"log"
        self.head = catalog + b"head"
        self._chunk = catalog + b"snapshot:"

    def user(self, user_id: str) -> bytes:
        digest = blake2b(user_id.encode("utf-8", "surrogatepass"), digest_size=16).digest()
        return self._user + b2a_base64(digest)[:22]

    def chunks(self, snapshot: str, count: int) -> list[bytes]:
        return [self._chunk + f"{snapshot}:{number}".encode() for number in range(count)]
