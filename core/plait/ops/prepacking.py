"""Weight prepacking for inference on a CPU, in float32 or int8.

A matmul kernel is faster if its weight has been laid out for it beforehand. `Prepacking` keeps
those copies, and offers them to `plait.nn.Linear` through a context variable, so no module changes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from plait.ops.hardware import has_onednn, has_vnni, int8_sums_saturate, prefers_mkl
from plait.ops.linear import KERNELS, Kernel, kernels_accept

MIN_WEIGHT_SIZE = 2**16
"""A weight with fewer elements gains nothing from prepacking."""
_TYPICAL_ROWS = 128
"""The number of input rows that a layout is tuned for. It works for any number."""
_MIN_MKL_ROWS = 4
"""With fewer input rows, the overhead of MKL's packed kernel outweighs its gain."""
_VOCABULARY_RATIO = 8
"""A layer with more outputs per input than this is treated as a projection to the vocabulary."""
_OUTLIER_RATIO = 8
"""An element is an outlier if its magnitude is this many times the mean of its row."""


class Prepacking:
    """A cache of prepacked weights. A weight is packed on first use, and again after it changes."""

    def __init__(self, matmul: type["Matmul"]) -> None:
        self.matmul = matmul
        self.cache: Any = WeakIdKeyDictionary()

    @classmethod
    def fastest(cls, *, int8: bool = False) -> "Prepacking | None":
        """Return a cache for this CPU's fastest kernel, or None if this build of torch has none."""
        if not has_onednn():
            return None
        matmul: type[Matmul]
        if int8:
            matmul = VnniMatmul if has_vnni() and is_supported(VnniMatmul) else OneDnnInt8Matmul
        else:
            matmul = MklMatmul if prefers_mkl() else OneDnnMatmul
        return cls(matmul) if is_supported(matmul) else None

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        """Run the model's large linear layers on prepacked weights, in the calling thread only.

        The weights must not change inside the block. A plain `torch.nn.Linear` can be reached only
        by intercepting every torch call. That is worth its cost in int8, but not in float32.
        """
        outer = KERNELS.get() or {}
        layers = [each for each in model.modules() if _can_prepack(each)]
        weights: list[Tensor] = [each.get_parameter("weight") for each in layers]
        kernels = {**{weight: self._lazy_kernel(weight) for weight in weights}, **outer}
        plain = {
            weight: kernels[weight]
            for layer, weight in zip(layers, weights, strict=True)
            if type(layer) is nn.Linear and weight not in outer
        }
        intercept = plain and issubclass(self.matmul, Int8Matmul)
        KERNELS.set(kernels)
        try:
            with _InterceptLinear(plain) if intercept else nullcontext():
                yield
        finally:
            KERNELS.set(outer)

    def forget(self) -> None:
        """Free the prepacked weights."""
        self.cache.clear()

    def _lazy_kernel(self, weight: Tensor) -> Kernel:
        """Return a kernel that looks up or packs `weight` on its first call."""
        matmul: Matmul | None = None

        def kernel(x: Tensor, bias: Tensor | None) -> Tensor:
            nonlocal matmul
            matmul = matmul or self._pack(weight)
            return matmul(x, bias)

        return kernel

    def _pack(self, weight: Tensor) -> "Matmul":
        fingerprint = _fingerprint(weight)
        entry: tuple[object, Matmul] | None = self.cache.get(weight)
        if entry is None or entry[0] != fingerprint:
            entry = self.cache[weight] = fingerprint, self.matmul(weight)
        return entry[1]

    def __reduce__(self) -> tuple[object, ...]:
        """Leave the cache out of a copy, which packs its own weights."""
        return Prepacking, (self.matmul,)


def _can_prepack(module: nn.Module) -> bool:
    """Exclude pruned and parametrized layers, and those whose `forward` has been replaced."""
    weight = dict(module.named_parameters(recurse=False)).get("weight")
    return (
        type(weight) is nn.Parameter
        and "forward" not in vars(module)
        and weight.dim() == 2
        and weight.numel() >= MIN_WEIGHT_SIZE
        and weight.dtype == torch.float32
        and weight.is_cpu
        and weight.is_contiguous()
        and not weight.is_inference()
    )


def _fingerprint(weight: Tensor) -> object:
    """Return a value that changes with the weight. Its version counter misses edits to `.data`."""
    probe = torch.arange(1, weight.size(1) + 1, dtype=weight.dtype, device=weight.device).sin()
    return weight.data_ptr(), (weight.detach() @ probe).numpy().tobytes()


class _InterceptLinear(TorchFunctionMode):
    """Redirects the calls of `torch.nn.functional.linear` whose weight has a kernel."""

    def __init__(self, kernels: Mapping[Tensor, Kernel]) -> None:
        self.kernels = kernels

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and len(args) == 3 and not torch.compiler.is_compiling():
            input, weight, bias = args
            if weight in self.kernels and not torch.is_grad_enabled() and kernels_accept(input):
                return self.kernels[weight](input, bias)
        return func(*args, **(kwargs or {}))


class Matmul(ABC):
    """x Wᵀ + b for one constant float32 weight W [N, K]. It has no gradient."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self.in_features = weight.size(1)

    @abstractmethod
    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Map x [..., K] to [..., N]."""


@cache
def is_supported(matmul: type[Matmul]) -> bool:
    """Try a kernel once. The kernels are private to torch, and a build may lack them."""
    weight = torch.eye(64, dtype=torch.float32, device="cpu")
    try:
        return torch.allclose(matmul(weight)(weight[:8], weight[0]), weight[:8] + weight[0])
    except (AttributeError, RuntimeError):
        return False


class MklMatmul(Matmul):
    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self.packed = torch.ops.mkl._mkl_reorder_linear_weight(self.weight, _TYPICAL_ROWS)
        self.kernel: Callable[..., Tensor] = torch.ops.mkl._mkl_linear.default

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if (rows := x.numel() // self.in_features) < _MIN_MKL_ROWS:
            return nn.functional.linear(x, self.weight, bias)
        return self.kernel(x, self.packed, self.weight, bias, rows)


class OneDnnMatmul(Matmul):
    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)
        self.kernel: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self.kernel(x, self.packed, bias, "none", [], "")


class Int8Matmul(Matmul):
    """Dynamic quantisation, with a scale for each row of W and x, so rows of x are independent.

    A model's last hidden states may have a few huge features, which would leave no precision for
    the rest: GPT-2 then predicts three tokens in four differently. So a projection to the
    vocabulary multiplies outliers separately, in float32 (Dettmers et al. 2022).
    """

    def __init__(self, weight: Tensor) -> None:
        from plait.ops import quantization

        super().__init__(weight)
        self.quantize, self.dequantize = quantization.quantize_rows, quantization.dequantize
        self.zero_point = quantization.ZERO_POINT
        # If two products are summed in 16 bits, 255 · 63 · 2 only just fits.
        limit = 63 if int8_sums_saturate() else 127
        scales = self.weight.abs().amax(1, keepdim=True).clamp_(min=1e-20).div_(limit)
        self.scales = scales.flatten()
        self.splits_outliers = len(weight) > _VOCABULARY_RATIO * self.in_features
        self._pack((self.weight / scales).round_().to(torch.int8))

    @abstractmethod
    def _pack(self, quantized: Tensor) -> None:
        """Store the int8 weight [N, K] in the kernel's layout."""

    @abstractmethod
    def _matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Map x [M, K] to [M, N] in int8."""

    @cached_property
    def transposed(self) -> Tensor:
        return self.weight.T.contiguous()

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        matmul = self._matmul_with_outliers if self.splits_outliers else self._matmul
        return matmul(x.reshape(-1, self.in_features), bias).view(*x.shape[:-1], -1)

    def _matmul_with_outliers(self, x: Tensor, bias: Tensor | None) -> Tensor:
        magnitudes = x.abs()
        outliers = x * (magnitudes > _OUTLIER_RATIO * magnitudes.mean(1, keepdim=True))
        used = outliers.any(0).nonzero().squeeze(1)
        return self._matmul(x - outliers, bias).addmm_(outliers[:, used], self.transposed[used])


class VnniMatmul(Int8Matmul):
    """Uses torch's integer matmul, which has little overhead. It is slow without VNNI."""

    def _pack(self, quantized: Tensor) -> None:
        # The kernel misreads the strides of a single transposed column.
        self.packed = quantized.T if self.in_features > 1 else quantized.view(1, -1)
        self.offsets = (quantized.sum(1, dtype=torch.int32) * self.zero_point).numpy()
        self.column_scales = self.scales.numpy()
        self.zero_bias = torch.zeros_like(self.scales).numpy()

    def _matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        quantized, scales = self.quantize(x.contiguous().numpy())
        sums = torch._int_mm(torch.from_numpy(quantized), self.packed).numpy()
        added = self.zero_bias if bias is None else bias.detach().numpy()
        return torch.from_numpy(
            self.dequantize(sums, self.offsets, scales, self.column_scales, added)
        )


class OneDnnInt8Matmul(Int8Matmul):
    """Uses oneDNN's quantised linear layer, which has a kernel for every CPU."""

    def _pack(self, quantized: Tensor) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(quantized, [_TYPICAL_ROWS, self.in_features])
        self.zero_points = torch.zeros(len(quantized), dtype=torch.long)

    def _matmul(self, x: Tensor, bias: Tensor | None) -> Tensor:
        quantized, scales = map(torch.from_numpy, self.quantize(x.contiguous().numpy()))
        result: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            *(quantized, 1.0, self.zero_point),
            *(self.packed, self.scales, self.zero_points),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )
        if bias is None:
            return result.mul_(scales)
        return torch.addcmul(bias, result, scales, out=result)
