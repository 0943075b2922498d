"""Where a model computes, and in what precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from plait.config.options import RecipeOptions
from plait.interfaces import Batch
from plait.messages import notice
from plait.model.model import Model
from plait.nn.cuda_graphs import CudaGraphs
from plait.ops.allocator import keep_few_kernels, reuse_freed_memory
from plait.ops.hardware import has_bf16, has_onednn
from plait.ops.prepacking import Prepacking
from plait.runs.tf32 import tf32

_TYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_NO_INT8 = "this build of torch has no int8 kernel for this CPU. Use auto."


class Placement:
    def __init__(self, options: RecipeOptions) -> None:
        self.device = _device(options)
        self.scoring_type = _TYPES.get(options.precision, torch.float32)
        self.training_type = _TYPES.get(options.precision) or _fastest_type(self.device)
        check_precision(options, self.device.type)
        if options.precision == "bf16" and not has_bf16(self.device):
            notice(f"This {self.device.type} has no bf16 hardware; precision=auto is much faster.")
        self.cuda_graphs: CudaGraphs | None = None
        if options.cuda_graphs and self.device.type == "cuda":
            self.cuda_graphs = CudaGraphs()
        elif options.cuda_graphs:
            notice(f"`cuda_graphs` does nothing on this {self.device.type}.")
        self.prepacking: Prepacking | None = None
        if self.device.type == "cpu":
            reuse_freed_memory()
            keep_few_kernels()
            if self.scoring_type == torch.float32 and has_onednn():
                int8 = options.precision == "int8"
                self.prepacking = Prepacking.fastest(int8=int8)
                if int8 and self.prepacking is None:
                    raise options.refuse("precision", _NO_INT8)

    @property
    def training_precision(self) -> str:
        """The name that a recipe has for the type that training computes in."""
        return next(name for name, dtype in _TYPES.items() if dtype == self.training_type)

    def resume_in(self, precision: str) -> None:
        """Keep the type that a run was trained in so far, unless this hardware lacks it."""
        lacking = {"bf16": not has_bf16(self.device), "fp16": self.device.type == "cpu"}
        if precision != self.training_precision and lacking.get(precision):
            notice(
                f"This run was trained in {precision}, which this {self.device.type} lacks, so it "
                f"goes on in {self.training_precision}. Its manifest records both."
            )
        else:
            self.training_type = _TYPES.get(precision, self.training_type)

    @contextmanager
    def autocast(self, *, training: bool) -> Iterator[None]:
        dtype = self.training_type if training else self.scoring_type
        if training and self.prepacking:
            self.prepacking.forget()  # the weights are about to change
        with ExitStack() as settings:
            if dtype != torch.float32:
                settings.enter_context(torch.autocast(self.device.type, dtype))
            if not training:
                settings.enter_context(tf32(self.device, allowed=False))
            yield

    @contextmanager
    def scoring(self, model: Model) -> Iterator[None]:
        """No gradients, and the fastest kernels for weights that stand still."""
        with torch.no_grad(), self.autocast(training=False), ExitStack() as settings:
            if self.prepacking:
                settings.enter_context(self.prepacking.applied(model))
            if self.cuda_graphs:
                settings.enter_context(torch.cuda.device(self.device))
                settings.enter_context(self.cuda_graphs.applied(model))
            yield

    def move(self, batch: Batch) -> Batch:
        if self.device.type != "cuda":
            return {name: tensor.to(self.device) for name, tensor in batch.items()}
        # From pinned memory a copy does not wait for the GPU, so the next batch is made meanwhile.
        pinned = {name: t.contiguous().pin_memory() if t.is_cpu else t for name, t in batch.items()}
        return {name: each.to(self.device, non_blocking=True) for name, each in pinned.items()}


def check_precision(options: RecipeOptions, device: str) -> None:
    if options.precision == "fp16" and device == "cpu":
        raise options.refuse("precision", "fp16 needs a GPU as the `device`. Use auto.")
    if options.precision == "int8" and device not in ("cpu", "auto"):
        raise options.refuse("precision", "int8 is for a CPU. Set `device: cpu`, or use bf16.")
    if options.precision == "int8" and not has_onednn():
        raise options.refuse("precision", _NO_INT8)


def _device(options: RecipeOptions) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [f"cuda:{index}" for index in range(gpus)]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    best = "cpu" if options.precision == "int8" else present[0]
    name = {"auto": best, "cuda": "cuda:0"}.get(options.device, options.device)
    if name not in present:
        raise options.refuse(
            "device", f"this machine has no {options.device}. Use auto or {', '.join(present)}."
        )
    return torch.device(name)


def _fastest_type(device: torch.device) -> torch.dtype:
    if has_bf16(device):
        return torch.bfloat16
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if has_tensor_cores else torch.float32
