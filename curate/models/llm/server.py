"""Keeping OpenAI-compatible servers full. A failing server fails the run; it never costs a document.

A server is full when requests wait in its own queue. So the number held open at each one grows with every
reply, and shrinks when it refuses one, or takes so long that its queue must be minutes deep.
"""

import asyncio
import json
import random
import resource
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp

from curate.errors import CurateError
from curate.models.llm import TOO_LONG, Reply, Request, Sink
from curate.models.llm.endpoint import OVERFLOW, Endpoint, is_passing

_FIRST_LIMIT = 128
_FIRST_WAIT, _LONGEST_WAIT, _REST = 0.25, 15, 1  # seconds
_TRIES = 8  # at the least, before a request is given up


def _usual_seconds(reply_tokens: int) -> float:
    """More than any server takes over a reply that it has begun."""
    return 60 + reply_tokens / 4


@dataclass
class _Lane:
    endpoint: Endpoint
    limit: float
    growth: float = 2
    open: int = 0
    rests_until: float = 0


@dataclass(kw_only=True)
class _Streak:
    failures: int = 0
    failing_since: float = 0


@dataclass
class _Job(_Streak):
    request: Request


class Servers:
    """Up to `concurrency` requests are open at each. They may all fail for `patience` seconds."""

    def __init__(self, endpoints: list[Endpoint], concurrency: int, timeout: float | None, patience: float) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # each request takes a socket, and the usual limit is 1,024
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(files[0], min(files[1], 65_536)), files[1]))
        self._most = max(min(concurrency, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4 // len(endpoints)), 1)
        self._lanes = [_Lane(endpoint, min(_FIRST_LIMIT, self._most)) for endpoint in endpoints]
        self._timeout, self._patience = timeout, patience
        self._again = deque[_Job]()
        self._unfinished, self._all = 0, _Streak()  # of all requests, since the last reply
        self._given_up: CurateError | None = None

    def complete(self, requests: Iterator[Request], sink: Sink) -> None:
        try:
            asyncio.run(self._dispatch(requests, sink))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if self._given_up:
            raise self._given_up

    async def _dispatch(self, requests: Iterator[Request], sink: Sink) -> None:
        self._changed, loop = asyncio.Event(), asyncio.get_running_loop()
        # Servers close idle connections after five seconds, and a request sent just then is lost.
        connector, waiting = aiohttp.TCPConnector(limit=0, keepalive_timeout=2), next(requests, None)
        async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as group:
            while waiting or self._unfinished:
                while lane := self._roomiest():
                    if self._again:
                        job = self._again.popleft()
                    elif waiting and self._unfinished < _FIRST_LIMIT + 2 * sum(each.limit for each in self._lanes):
                        job, waiting, self._unfinished = _Job(waiting), next(requests, None), self._unfinished + 1
                    else:
                        break
                    lane.open += 1
                    group.create_task(self._try(session, lane, job, sink))
                alarm = loop.call_later(0.25, self._changed.set)
                await self._changed.wait()
                self._changed.clear()
                alarm.cancel()
                sink.tick()

    def _roomiest(self) -> _Lane | None:
        now = time.monotonic()
        free = [lane for lane in self._lanes if lane.open + 1 <= lane.limit and lane.rests_until < now]
        return min(free, key=lambda lane: lane.open / lane.limit, default=None)

    async def _try(self, session: aiohttp.ClientSession, lane: _Lane, job: _Job, sink: Sink) -> None:
        request, endpoint, began, asked_wait = job.request, lane.endpoint, time.monotonic(), ""
        content = json.dumps({"model": endpoint.model, "messages": request.chat, **request.sampling._asdict()}).encode()
        limit = aiohttp.ClientTimeout(self._timeout or 4 * _usual_seconds(request.sampling.max_tokens), sock_connect=30)
        try:
            url = f"{endpoint.url}/chat/completions"
            async with session.post(url, data=content, headers=endpoint.headers(), timeout=limit) as response:
                status, body, asked_wait = (
                    response.status,
                    await response.read(),
                    response.headers.get("Retry-After", ""),
                )
        except (aiohttp.ClientError, TimeoutError) as error:
            status, body = 0, type(error).__name__.encode()
            if isinstance(error, aiohttp.ClientConnectorError):
                lane.rests_until = time.monotonic() + _REST
        lane.open -= 1
        self._changed.set()
        reply: Reply | None = endpoint.reply(body) if status == 200 else None
        if status == 400 and OVERFLOW.search(body.decode(errors="replace")):
            reply = TOO_LONG
        if reply:
            self._all, self._unfinished = _Streak(), self._unfinished - 1
            queued = time.monotonic() - began > _usual_seconds(reply.reply_tokens)
            self._adjust(lane, -0.5 if queued else lane.growth * (2 * lane.open >= lane.limit - 2))
            sink.deliver(request, reply)
        elif status == 200 or is_passing(status):
            if status in (429, 503) or body.endswith(b"TimeoutError"):
                lane.growth = 0.125  # a limit now settles where one request in three is refused
                self._adjust(lane, -0.25)
            self._retry(job, _seconds(asked_wait), endpoint, status, body)
        else:
            raise endpoint.refusal(status, body)

    def _adjust(self, lane: _Lane, change: float) -> None:
        lane.limit = min(max(lane.limit + change, 1), self._most)

    def _retry(self, job: _Job, asked_wait: float, endpoint: Endpoint, status: int, body: bytes) -> None:
        now = time.monotonic()
        for each in (job, self._all):
            each.failures, each.failing_since = each.failures + 1, each.failing_since or now
        busy = status == 429 and (self._all.failures < job.failures or any(lane.open for lane in self._lanes))
        stuck, down = (
            each.failures >= _TRIES and now - each.failing_since > self._patience for each in (job, self._all)
        )
        if (stuck or down) and not busy:
            self._unfinished -= 1
            self._given_up = CurateError(
                f"{endpoint} keeps failing ({status or 'no answer'}: {body[:200].decode(errors='replace')}). "
                "Its replies so far are stored; run again once it is back."
            )
            if down:  # otherwise it may be this request alone, and the others can finish first
                raise self._given_up
            return
        wait = min(_FIRST_WAIT * 2 ** min(job.failures - 1, 10), _LONGEST_WAIT, self._patience / 4) * random.uniform(
            0.5, 1
        )
        asyncio.get_running_loop().call_later(max(wait, min(asked_wait, 600)), self._resume, job)

    def _resume(self, job: _Job) -> None:
        self._again.append(job)
        self._changed.set()


def _seconds(retry_after: str) -> float:
    """The header holds a number or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
