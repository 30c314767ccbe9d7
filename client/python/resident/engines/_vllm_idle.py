"""The option "sleep_after", in vLLM's API server."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Any

from vllm.v1.engine.async_llm import AsyncLLM

from resident.engines._idle import IdleSleep
from resident.engines._options import LOAD_FORMAT, Options
from resident.engines._vllm import log

try:
    from vllm.exceptions import GenerationError
except ImportError:  # This is where vLLM 0.26 has it.
    from vllm.entrypoints.openai.engine.protocol import GenerationError


@functools.cache
def sleep_when_idle() -> None:
    """Makes the option work in the engines that this process starts from now on."""
    construct = AsyncLLM.__init__

    @functools.wraps(construct)
    def construct_with_timer(engine: Any, vllm_config: Any, *more: Any, **options: Any) -> None:
        load, seconds = vllm_config.load_config, None
        if load.load_format == LOAD_FORMAT:
            seconds = Options.parse(load.model_loader_extra_config).sleep_after
        if seconds is not None:
            _check_is_alone(vllm_config)
        construct(engine, vllm_config, *more, **options)
        if seconds is not None:
            engine._idle_sleep = IdleSleep(engine.sleep, engine.wake_up, seconds, log)

    AsyncLLM.__init__ = construct_with_timer
    AsyncLLM.generate = _while_awake(AsyncLLM.generate)
    AsyncLLM.encode = _while_awake(AsyncLLM.encode)


def _check_is_alone(config: Any) -> None:
    parallel = config.parallel_config
    if parallel._api_process_count > 1 or parallel.data_parallel_size > 1:
        raise ValueError(
            '"sleep_after" needs one API server and no data parallelism, since one server would put'
            " the engine to sleep under another's requests."
        )
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise ValueError('"sleep_after" needs an engine that is made on its event loop.') from None


def _while_awake(method: Callable[..., Any]) -> Callable[..., AsyncIterator[Any]]:
    @functools.wraps(method)
    async def outputs(engine: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as stack:
            if idle_sleep := vars(engine).get("_idle_sleep"):
                try:
                    await stack.enter_async_context(idle_sleep)
                except Exception as error:
                    unavailable = GenerationError(str(error))
                    unavailable.status_code = HTTPStatus.SERVICE_UNAVAILABLE
                    raise unavailable from error
            own = contextlib.aclosing(method(engine, *arguments, **options))
            async for output in await stack.enter_async_context(own):
                yield output

    return outputs
