"""The names of a namespace's keys."""

from binascii import a2b_base64, b2a_base64

from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError

_HASH_CHARACTERS = 22


class Keys:
    def __init__(self, namespace: str) -> None:
        if not namespace or "{" in namespace or "}" in namespace:
            raise MarsrankError("the namespace must not be empty or hold braces, which Redis Cluster reads as a tag")
        self.users, self._marks = f"{namespace}:u:".encode(), f"{namespace}:m:".encode()
        # One hash tag keeps the catalogue on one cluster node, so a failover can only lose its latest writes.
        self._catalog = f"{namespace}:{{catalog}}:".encode()
        self.log = self._catalog + b"log"
        self.head = self._catalog + b"head"
        self.attributes = self._catalog + b"attributes"
        self.deletions = self._catalog + b"deletions"
        self.importing = self._catalog + b"import"

    def user(self, user_id: str) -> bytes:
        return self.user_of_hash(hash_user(user_id))

    def user_of_hash(self, user_hash: bytes) -> bytes:
        return self.users + b2a_base64(user_hash)[:_HASH_CHARACTERS]

    def is_user(self, key: bytes) -> bool:
        """False for the keys of a namespace whose name starts with this one's and `:u`."""
        return len(key) == len(self.users) + _HASH_CHARACTERS and b":" not in key[-_HASH_CHARACTERS:]

    def hash_in(self, user_key: bytes) -> bytes:
        return a2b_base64(user_key[-_HASH_CHARACTERS:] + b"==")

    def marks(self, user_key: bytes) -> bytes:
        return self._marks + user_key[-_HASH_CHARACTERS:]

    def chunks(self, table: str, count: int) -> list[bytes]:
        return [self._catalog + f"snapshot:{table}:{number}".encode() for number in range(count)]

    def stream(self, name: str) -> bytes:
        return self._catalog + f"stream:{name}".encode()

    def uncounted(self, number: int) -> bytes:
        return self._catalog + b"uncounted:%d" % number
