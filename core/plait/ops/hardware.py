"""What the machine can do."""

from functools import cache

import torch


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bfloat16 in hardware. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return False
