"""Puts an engine to sleep when it has had no request for a while, and wakes it for the next."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable


class IdleSleep:
    """It must be made and used on the engine's event loop. The engine begins awake and idle."""

    def __init__(
        self,
        sleep: Callable[[], Awaitable[object]],
        wake: Callable[[], Awaitable[object]],
        seconds: float,
        log: logging.Logger,
    ) -> None:
        self._sleep, self._wake, self._seconds, self._log = sleep, wake, seconds, log
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None
        # While the engine sleeps or wakes, these tasks finish even if their requests are cancelled.
        self._sleeping: asyncio.Task[None] | None = None
        self._waking: asyncio.Task[None] | None = None
        self._start_timer()

    async def __aenter__(self) -> None:
        """Requests that arrive together share one attempt to wake, and its error."""
        self._requests += 1
        if self._timer:
            self._timer.cancel()
        try:
            if self._sleeping:
                self._waking = self._waking or asyncio.create_task(self._wake_up(self._sleeping))
                await asyncio.shield(self._waking)
        except BaseException:
            self._requests -= 1
            self._start_timer()
            raise

    async def __aexit__(self, *_error: object) -> None:
        self._requests -= 1
        self._start_timer()

    def _start_timer(self) -> None:
        if self._requests == 0 and not self._sleeping:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._begin_sleep)

    def _begin_sleep(self) -> None:
        self._sleeping = asyncio.create_task(self._go_to_sleep())

    async def _go_to_sleep(self) -> None:
        try:
            await self._sleep()
        except Exception:
            self._log.exception("The idle engine could not go to sleep.")

    async def _wake_up(self, sleeping: asyncio.Task[None]) -> None:
        try:
            await sleeping
            await self._wake()
            self._sleeping = None
            self._start_timer()
        finally:
            self._waking = None
