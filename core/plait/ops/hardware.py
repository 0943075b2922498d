"""Checks that decide whether a fast path applies: what the hardware and autograd support."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bfloat16 in hardware. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return False


@cache
def has_vnni() -> bool:
    return bool(torch.cpu._is_vnni_supported())


def int8_sums_saturate() -> bool:
    """Whether the CPU adds pairs of products of bytes in 16 bits, as older x86 ones do."""
    return platform.machine().lower() in ("x86_64", "amd64") and not has_vnni()


@cache
def prefers_mkl() -> bool:
    """Whether MKL is here and runs its best kernels, which it keeps for Intel's processors."""
    about = Path("/proc/cpuinfo")
    vendor = about.read_text()[:1000] if about.exists() else platform.processor()
    return torch.backends.mkl.is_available() and "GenuineIntel" in vendor


def has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def runs_eagerly_on_cpu(tensor: torch.Tensor) -> bool:
    """Whether a CPU fast path may be taken. A compiler or an exporter needs the plain one."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def allows_custom_backward() -> bool:
    """Whether ordinary eager autograd is recording.

    It is not under `no_grad`, `torch.func`, forward-mode differentiation, a compiler or a tracer.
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
    """Whether a backward pass has been given many gradients at once, by either kind of vmap."""
    functorch: Any = torch._C._functorch
    return bool(functorch.is_legacy_batchedtensor(gradient)) or is_under_vmap()
