"""Fixtures that build a part in one setting and make sample batches for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from plait.interfaces import Batch, Decoder, Encoder, Memory, Objective, Options, State, Vocabulary
from plait.interfaces.stack import Stack
from plait.model.model import Model
from plait.model.options import ModelOptions
from plait.testing.checks import Results

Lengths = Sequence[int]
LENGTHS, SOURCE_LENGTHS = (7, 2, 5), (3, 6, 1)
"""The rows of the usual sample. No two sizes are equal, so that none can stand in for another."""


@dataclass(frozen=True)
class Rig(ABC):
    setting: str
    """As a message names it: "with a source"."""
    options: Options
    """Those of the part being checked."""

    @abstractmethod
    def construct(self) -> nn.Module:
        """The part, or a module that holds it."""

    @abstractmethod
    def sample(self, lengths: Lengths = LENGTHS, sources: Lengths = SOURCE_LENGTHS) -> Batch:
        """Random input, with zeros for padding."""

    @abstractmethod
    def run(self, module: nn.Module, batch: Batch) -> Results:
        """All that one pass gives."""

    def read(self, module: nn.Module, batch: Batch) -> Results:
        """What `run` gives, less whatever stands at padding."""
        return self.run(module, batch)

    def nothing(self) -> Batch:
        """The smallest batch that has no real token."""
        return self.sample((0, 0), (0, 0))

    def build(self) -> nn.Module:
        """In evaluation mode, with shaken weights: one that starts at zero would hide faults."""
        module = self.construct().eval()
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.detach().add_(torch.randn_like(parameter), alpha=0.05)
        return module

    def part_in(self, module: nn.Module) -> nn.Module:
        part: object = self.options.part
        return next(each for each in module.modules() if type(each) is part)


@dataclass(frozen=True)
class StackRig(Rig):
    """An encoder or a decoder: the part itself, or a probe with the attention or position."""

    stack: Stack.Options
    input_dim: int
    source_dim: int | None = None

    def construct(self) -> Stack:
        if isinstance(self.stack, Decoder.Options):
            return Decoder.build(self.stack, self.input_dim, self.source_dim)
        return Encoder.build(self.stack, self.input_dim)

    def sample(self, lengths: Lengths = LENGTHS, sources: Lengths = SOURCE_LENGTHS) -> Batch:
        batch = _vectors("input", lengths, self.input_dim)
        if self.source_dim:  # its states and its values, side by side
            batch |= _vectors("source", sources, 2 * self.source_dim)
        return batch

    def memory(self, batch: Batch) -> Memory | None:
        if not self.source_dim:
            return None
        states, values = batch["source"].chunk(2, dim=-1)
        return Memory(states, batch["source.mask"], values=values)

    def start(self, module: nn.Module, batch: Batch, continues: bool = True) -> State:
        assert isinstance(module, Decoder)
        return module.start(self.memory(batch), continues=continues)

    def call(self, module: nn.Module, batch: Batch) -> Memory:
        state = [self.start(module, batch, continues=False)] if isinstance(module, Decoder) else []
        memory: Memory = module(batch["input"], batch["input.mask"], *state)
        return memory

    def run(self, module: nn.Module, batch: Batch) -> Results:
        memory = self.call(module, batch)
        layers = {f"`layers[{index}]`": each for index, each in enumerate(memory.layers)}
        named = {"`values`": memory.values, "`summary`": memory.summary}
        return {"the output": memory.states} | named | layers

    def read(self, module: nn.Module, batch: Batch) -> Results:
        results, real = self.run(module, batch), batch["input.mask"]
        return {name: each[real] if each.dim() == 3 else each for name, each in results.items()}


@dataclass(frozen=True)
class ObjectiveRig(Rig):
    """An objective in a model of probes."""

    model: ModelOptions
    vocabulary = Vocabulary(20)

    def construct(self) -> Model:
        model = Model(self.model, dict.fromkeys(("source", "target"), self.vocabulary))
        if model.decoder is not None:
            model.heads["tokens"] = model.token_head(model.decoder.output_dim, "target")
        model.heads.update(self._objective.trial_heads(model))
        model.add_objectives([self.options])  # type: ignore[list-item]
        if torch.get_default_device().type != "meta":
            with torch.random.fork_rng(devices=[]):  # every copy is to count the same corpus
                torch.default_generator.manual_seed(0)
                next(iter(model.terms.values())).survey([self.sample()])
        return model

    def sample(self, lengths: Lengths = LENGTHS, sources: Lengths = SOURCE_LENGTHS) -> Batch:
        batch = self._tokens("target", lengths) if self.model.decoder else {}
        if self.model.encoder or not self.model.decoder:
            batch |= self._tokens("source", sources if self.model.decoder else lengths)
        return batch | self._objective.trial_labels(batch)

    def nothing(self) -> Batch:
        return widened(super().nothing(), 1)  # a target has room for its start and its end

    def prepare(self, model: nn.Module, batch: Batch) -> Batch:
        """As in training, it happens on the CPU wherever the model is."""
        assert isinstance(model, Model)
        with torch.device("cpu"):
            given = {name: each.cpu() for name, each in batch.items()}
            prepared = model.prepare(given, torch.Generator().manual_seed(0))
        device = next(model.parameters()).device
        return {name: each.to(device) for name, each in prepared.items()}

    def run(self, module: nn.Module, batch: Batch) -> Results:
        [loss] = module(self.prepare(module, batch)).values()
        return {"the loss": loss.total} | {f"`{key}`": each for key, each in loss.metrics.items()}

    @property
    def _objective(self) -> type[Objective]:
        assert self.options.part is not None and issubclass(self.options.part, Objective)
        return self.options.part

    def _tokens(self, side: str, lengths: Lengths) -> Batch:
        mask, vocabulary = _mask(lengths), self.vocabulary
        ids = torch.randint(len(vocabulary.control), vocabulary.size, mask.shape)
        ids[torch.arange(len(ids)), mask.sum(1) - 1] = vocabulary.eos
        if side == "target":
            ids[:, 0] = vocabulary.bos
        return {side: ids * mask, f"{side}.mask": mask}


def _mask(lengths: Lengths) -> Tensor:
    return torch.arange(max(1, *lengths)) < torch.tensor(lengths).unsqueeze(1)


def _vectors(name: str, lengths: Lengths, dim: int) -> Batch:
    mask = _mask(lengths)
    return {name: torch.randn(*mask.shape, dim) * mask.unsqueeze(-1), f"{name}.mask": mask}


def alone(batch: Batch, row: int) -> Batch:
    """One row, with the padding that it had."""
    return {name: each[row : row + 1] for name, each in batch.items()}


def widened(batch: Batch, extra: int) -> Batch:
    """With more zeros on the right."""
    return {
        name: torch.cat([each, each.new_zeros(len(each), extra, *each.shape[2:])], dim=1)
        for name, each in batch.items()
    }


def littered(batch: Batch) -> Batch:
    """With garbage in place of the zeros at padding."""
    return batch | {name: litter(batch[name], batch[f"{name}.mask"]) for name in vectors(batch)}


def litter(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask.unsqueeze(-1), x, 5 * torch.randn_like(x))


def vectors(batch: Batch) -> Iterator[str]:
    """The names that hold vectors, not ids or masks."""
    return (name for name, each in batch.items() if each.is_floating_point())
