"""Checks that decide whether a fast path applies: what the hardware and autograd support."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad


@cache
def has_bf16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 hardware. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return False


@cache
def has_vnni() -> bool:
    return bool(torch.cpu._is_vnni_supported())


def int8_sums_saturate() -> bool:
    """Return whether the CPU sums pairs of int8 products in 16 bits, as x86 without VNNI does."""
    return platform.machine().lower() in ("x86_64", "amd64") and not has_vnni()


@cache
def prefers_mkl() -> bool:
    """Return whether MKL is available and runs its fastest kernels, which need an Intel CPU."""
    about = Path("/proc/cpuinfo")
    vendor = about.read_text()[:1000] if about.exists() else platform.processor()
    return torch.backends.mkl.is_available() and "GenuineIntel" in vendor


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def runs_eagerly_on_cpu(tensor: torch.Tensor) -> bool:
    """Return whether a CPU fast path may be used. Compiling and exporting need the plain path."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def allows_custom_backward() -> bool:
    """Return whether ordinary eager autograd is recording, so a hand-written gradient is safe.

    It is False under `no_grad`, `torch.func`, forward-mode differentiation, compiling and tracing.
    """
    return torch.is_grad_enabled() and not (
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_under_vmap() -> bool:
    functorch: Any = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or []
    return any(each.key() == functorch.TransformType.Vmap for each in transforms)


def is_batched(gradient: torch.Tensor) -> bool:
    """Return whether a backward pass was given a batch of gradients, by either kind of vmap."""
    functorch: Any = torch._C._functorch
    return bool(functorch.is_legacy_batchedtensor(gradient)) or is_under_vmap()
