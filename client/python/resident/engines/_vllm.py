"""vLLM's entry point. It changes nothing for an engine with another load format."""

from __future__ import annotations

import functools
import logging
import sys
from typing import Any

from resident.engines._options import LOAD_FORMAT, Options, check_version, refuse_unsupported

TESTED = ("0.26", "0.36")

log = logging.getLogger("vllm.resident")  # vLLM prints only the loggers under its own.


def register() -> None:
    """vLLM calls this in each of its processes. Only one that parses arguments has work to do."""
    if not (module := sys.modules.get("vllm.engine.arg_utils")):
        return
    create = module.EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(
        arguments: Any, usage_context: Any = None, *more: Any, **options: Any
    ) -> Any:
        if str(arguments.load_format).lower() != LOAD_FORMAT:
            return create(arguments, usage_context, *more, **options)
        _adjust(arguments, is_offline=getattr(usage_context, "name", "") == "LLM_CLASS")
        config = create(arguments, usage_context, *more, **options)
        _check(config)
        return config

    module.EngineArgs.create_engine_config = create_engine_config


def _adjust(arguments: Any, is_offline: bool) -> None:
    check_version("vLLM", sys.modules["vllm"].__version__, TESTED, log)
    worker = "resident.engines._vllm_worker.ResidentWorker"
    if arguments.worker_cls not in ("auto", worker):
        raise ValueError(
            "--load-format resident has a worker class of its own, so leave out --worker-cls."
            " --worker-extension-cls works."
        )
    arguments.worker_cls = worker
    if getattr(arguments, "enable_extensible_kv_cache", False) is None:
        arguments.enable_extensible_kv_cache = False  # It would take all that other engines leave.
    if Options.parse(arguments.model_loader_extra_config).sleep_after is not None:
        if is_offline:
            raise ValueError('"sleep_after" is for a server. With an LLM, call sleep and wake_up.')
        from resident.engines._vllm_idle import sleep_when_idle

        arguments.enable_sleep_mode = True
        sleep_when_idle()


def _check(config: Any) -> None:
    load_format, offload = config.load_config.load_format, config.offload_config
    unsupported = {
        f"a model that needs --load-format {load_format}": load_format != LOAD_FORMAT,
        "--enable-eplb, which moves experts in place": config.parallel_config.enable_eplb,
        "--weight-transfer-config, which updates weights in place": config.weight_transfer_config,
        "weights that are offloaded to the CPU": (
            offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size
        ),
    }
    refuse_unsupported(unsupported)
