"""Locks that a dead run does not hold for long."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from curate.errors import CurateError, LockedError
from curate.formats.storage import Bucket, Disk, Folder

BEAT_SECONDS, LEASE_SECONDS = 3.0, 45.0


@contextmanager
def locked(folder: Folder, what: str) -> Iterator[Callable[[], None]]:
    """Hold a folder's lock, in files named `lock*`. Yields a function that raises if the lock has been lost."""
    taken = LockedError(f"another run is using {what}. Try again when it has finished.")
    with _system_lock(folder, taken) if isinstance(folder, Disk) else _lease(folder, taken) as confirm:
        yield confirm


@contextmanager
def _system_lock(folder: Disk, taken: LockedError) -> Iterator[Callable[[], None]]:
    """The system frees it when this process dies."""
    (file := folder.path("lock")).parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            current = os.path.samestat(os.fstat(handle.fileno()), file.stat())
        except (BlockingIOError, FileNotFoundError):
            current = False
        if not current:
            raise taken
        yield lambda: None


@contextmanager
def _lease(folder: Bucket, taken: LockedError) -> Iterator[Callable[[], None]]:
    """The holder keeps changing the highest-numbered lock. Once that stops, whoever creates the next number has it.

    No clocks are compared, and of two who take over at once, only one can create the file.
    """
    holder, token, ended = _process(os.getpid()), uuid.uuid4().hex, threading.Event()
    earlier = sorted(folder.files("locks"))
    if earlier and _is_held(folder, earlier[-1]):
        raise taken
    name = f"locks/{int(earlier[-1].removeprefix('locks/')) + 1 if earlier else 0:010}"
    try:
        folder.create(name, f"{holder}\n{token}".encode())
    except FileExistsError:
        if token.encode() not in (folder.read(name) or b""):  # or it was our own try, whose answer was lost
            raise taken from None

    def confirm() -> None:
        if max(folder.files("locks"), default="") != name or token.encode() not in (folder.read(name) or b""):
            raise taken

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(CurateError):
                confirm()
                folder.write(name, f"{holder}\n{token} {time.time()}".encode())

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        confirm()
        yield confirm
    finally:
        ended.set()
        heart.join()
        with suppress(CurateError):
            confirm()
            folder.remove([*earlier, name])


def _is_held(folder: Bucket, name: str) -> bool:
    first, until = folder.read(name), time.monotonic() + LEASE_SECONDS
    holder = (first or b"").decode(errors="replace").split("\n")[0]
    if holder.startswith(_machine()):
        return holder == _process(int(holder.split()[-2]))
    while first and time.monotonic() < until:
        time.sleep(BEAT_SECONDS / 3)
        if (now := folder.read(name)) != first:
            return now is not None
    return False


def _machine() -> str:
    """Within which a process's number means one process: a container has numbers of its own."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace} "


def _process(number: int) -> str | None:
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(number)).status() != psutil.STATUS_ZOMBIE:
            return f"{_machine()}{number} {process.create_time():.2f}"
    return None
