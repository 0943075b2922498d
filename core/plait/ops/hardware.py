"""What the machine can do."""

import platform
from functools import cache
from pathlib import Path

import torch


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
