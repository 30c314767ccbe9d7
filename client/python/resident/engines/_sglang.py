"""SGLang's entry point. It changes nothing for an engine with another load format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.server_args import add_load_format_choices

from resident.engines._options import LOAD_FORMAT


def register() -> None:
    add_load_format_choices([LOAD_FORMAT])
    target = "sglang.srt.configs.load_config.LoadConfig._verify_load_format"
    HookRegistry.register(target, _verify_load_format, HookType.AROUND)


def _verify_load_format(verify: Callable[[Any], None], load_config: Any) -> None:
    if load_config.load_format != LOAD_FORMAT:
        verify(load_config)
        return
    from resident.engines._sglang_scheduler import install_hooks

    install_hooks(load_config)
