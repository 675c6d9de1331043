"""Locks that a fork waits for."""

import os
import threading
from weakref import WeakSet

_guard = threading.Lock()
_locks: WeakSet[threading.Lock] = WeakSet()
_held: list[threading.Lock] = []


def lock_across_forks() -> threading.Lock:
    """A child has none of its parent's other threads. It would inherit their locks held, and their work half done."""
    lock = threading.Lock()
    with _guard:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    _guard.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _guard.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
