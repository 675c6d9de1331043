"""The names of a namespace's keys."""

from binascii import a2b_base64, b2a_base64, crc_hqx
from itertools import count

from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError

# A cluster writes together only keys with one hash tag. So users are in shards, and each has its own logs there.
SHARDS = 64
HASH_CHARACTERS = 22
_SLOTS = 16_384
# The change log, which every worker follows, and the log in which a large import's events wait to be counted together.
CHANGES, BACKLOG = b"changes", b"backlog"


class Keys:
    def __init__(self, namespace: str) -> None:
        if not namespace or "{" in namespace or "}" in namespace:
            raise MarsrankError("the namespace must not be empty or hold braces, which Redis Cluster reads as a tag")
        self.namespace = namespace.encode()
        self.is_sharded = False  # or else all users share the catalogue's logs
        self.shards = [b"%b:{%b}:" % (self.namespace, tag) for tag in _tags()]
        self._users = [shard + b"u:" for shard in self.shards]
        # One hash tag keeps the catalogue on one cluster node, so a failover can only lose its latest writes.
        self.catalog = self.namespace + b":{catalog}:"
        self.changes = self.catalog + CHANGES
        self.head = self.catalog + b"head"
        self.attributes = self.catalog + b"attributes"
        self.deletions = self.catalog + b"deleted"
        self.witness = self.shards[0] + b"has-catalog"  # apart from the catalogue, to tell a lost one from none

    def user(self, user_id: str) -> bytes:
        return self.user_of_hash(hash_user(user_id))

    def user_of_hash(self, user_hash: bytes) -> bytes:
        return self._users[user_hash[0] % SHARDS] + b2a_base64(user_hash)[:HASH_CHARACTERS]

    def log_of(self, user_key: bytes, name: bytes) -> bytes:
        return (_shard_of(user_key) if self.is_sharded else self.catalog) + name

    def logs(self, name: bytes) -> list[bytes]:
        """The catalogue's own comes first."""
        return [shard + name for shard in (self.catalog, *(self.shards if self.is_sharded else ()))]

    def chunks(self, table: str, count: int) -> list[bytes]:
        return [self.catalog + f"snapshot:{table}:{number}".encode() for number in range(count)]

    def imported(self, item_id: str) -> bytes:
        return self.catalog + b"i:" + item_id.encode()

    def receipt(self, name: str) -> bytes:
        return self.catalog + f"receipt:{name}".encode()


def hash_in(user_key: bytes) -> bytes:
    return a2b_base64(user_key[-HASH_CHARACTERS:] + b"==")


def identity_key(user_key: bytes) -> bytes:
    return user_key.replace(b"}:u:", b"}:m:")


def archive_key(user_key: bytes) -> bytes:
    return user_key.replace(b"}:u:", b"}:a:")


def _shard_of(user_key: bytes) -> bytes:
    return user_key[: -len(b"u:") - HASH_CHARACTERS]


def _tags() -> list[bytes]:
    """One in each equal range of a cluster's slots, so that its nodes get equal shares of the users."""
    tags: dict[int, bytes] = {}
    for number in count():
        tag = b"%x" % number
        tags.setdefault(crc_hqx(tag, 0) % _SLOTS * SHARDS // _SLOTS, tag)
        if len(tags) == SHARDS:
            break
    return [tags[shard] for shard in range(SHARDS)]
