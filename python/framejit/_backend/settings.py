"""The settings that a graph's operators ran under, which are long gone when it is compiled."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.backends import cuda

_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled),
    (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
    (cuda.math_sdp_enabled, cuda.enable_math_sdp),
    (cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
    *(
        (functools.partial(get, device), functools.partial(set_, device))
        for device in ("cpu", "cuda")
        for get, set_ in (
            (torch.is_autocast_enabled, torch.set_autocast_enabled),
            (torch.get_autocast_dtype, torch.set_autocast_dtype),
        )
    ),
]


class Settings(NamedTuple):
    switches: tuple[Any, ...]
    is_inference: bool
    has_torch_functions: bool
    excluded_keys: torch._C.DispatchKeySet

    @staticmethod
    def current() -> Settings:
        return Settings(
            tuple(get() for get, _ in _SWITCHES),
            torch.is_inference_mode_enabled(),
            torch._C._is_torch_function_enabled(),
            torch._C._dispatch_tls_local_exclude_set(),
        )

    @contextlib.contextmanager
    def applied(self, *, grad_enabled: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(grad_enabled))
            if not self.has_torch_functions:
                stack.enter_context(torch._C.DisableTorchFunctionSubclass())
            for (get, set_), wanted in zip(_SWITCHES, self.switches):
                if (before := get()) != wanted:
                    stack.callback(set_, before)
                    set_(wanted)
            included = torch._C._dispatch_tls_local_include_set()
            stack.enter_context(torch._C._ForceDispatchKeyGuard(included, self.excluded_keys))
            # Outside any `with autocast`, nothing else would drop the weights that it has cast.
            stack.callback(torch.clear_autocast_cache)
            yield
