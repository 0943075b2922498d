"""Each check fails, with its message, on a part that is broken on purpose."""

from pathlib import Path

import pytest
import torch
from torch import nn

from plait.interfaces import (
    Decoder,
    Encoder,
    Loss,
    Memory,
    Objective,
    PositionalEncoding,
    ScoredAttention,
    option,
)
from plait.nn import last_real, masked_softmax, per_hypothesis
from plait.testing import ConformanceError, check
from plait.testing.runner import PLANS

BROKEN = []


def breaks(name, message, *also):
    """The class fails the check `name` with this message, and no others but those in `also`."""

    def note(part):
        BROKEN.append(pytest.param(part, name, message, also, id=part.__name__))
        return part

    return note


class GoodEncoder(Encoder, name="good"):
    def __init__(self, options, input_dim):
        super().__init__(options, input_dim)
        self.linear = nn.Linear(self.dim, self.dim)
        self.set_up()
        self.add_position()

    def set_up(self):
        pass

    def mix(self, x, mask):
        return x

    def forward(self, x, mask):
        return Memory(self.mix(self.linear(self.enter(x, mask)[0]), mask), mask)


@breaks("build", "AttributeError")
class Crashes(GoodEncoder, name="broken"):
    def set_up(self):
        self.width = self.options.width


@breaks("build", "refuses this setting, like every other: never")
class RefusesAll(GoodEncoder, name="broken"):
    def set_up(self):
        raise self.options.refuse(None, "never")


@breaks("shapes", "`states` has shape [3, 7, 32], and should be [B, T, output_dim] = [3, 7, 16]")
class TooWide(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return torch.cat([x, x], dim=-1)


@breaks("shapes", "With a narrower input: RuntimeError")
class NeedsEqualWidths(GoodEncoder, name="broken"):
    def forward(self, x, mask):
        return Memory(self.linear(x), mask)


@breaks("shapes", "`summary` has shape [16]")
class SqueezesOneRow(GoodEncoder, name="broken"):
    def forward(self, x, mask):
        states = super().forward(x, mask).states
        return Memory(states, mask, summary=states[:, 0].squeeze())


@breaks("repeating", "when A was given again after B")
class AlwaysDrops(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return nn.functional.dropout(x)


@breaks("repeating", "for B when A had been given first")
class KeepsFirstCall(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return x + vars(self).setdefault("first", x[0, 0])


@breaks("repeating", "wrote into the `input`")
class WritesToInput(GoodEncoder, name="broken"):
    def forward(self, x, mask):
        return super().forward(x.mul_(2), mask)


@breaks("padding", "with more padding")
class MeanOverPadding(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return x + x.mean(1, keepdim=True)


@breaks("padding", "with other values under the mask")
class TrustsZeros(GoodEncoder, name="broken"):
    def forward(self, x, mask):
        return super().forward(x + x.sum(1, keepdim=True), mask)


@breaks("neighbours", "when other sentences shared the batch")
class MeanOverBatch(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return x + x[:, :1].mean(0)


@breaks("empty", "the output contains NaN or infinity when some rows have no real token")
class DividesByLength(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return x / mask.sum(1).view(-1, 1, 1)


@breaks("empty", "the gradient of `entry.weight` contains NaN")
class HidesItsNaN(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return (x / mask.sum(1).view(-1, 1, 1)).masked_fill(~mask.unsqueeze(-1), 0)


@breaks("gradients", "no gradient reaches `spare.weight`, `spare.bias`")
class IdleLayer(GoodEncoder, name="broken"):
    def set_up(self):
        self.spare = nn.Linear(2, 2)


@breaks("gradients", "no gradient reaches the input")
class DetachesInput(GoodEncoder, name="broken"):
    def forward(self, x, mask):
        return super().forward(x.detach(), mask)


@breaks("saving", "after saving and loading")
class UnsavedNoise(GoodEncoder, name="broken"):
    def set_up(self):
        self.register_buffer("noise", torch.empty(self.dim).normal_(), persistent=False)

    def mix(self, x, mask):
        return x + self.noise


@breaks("options", "cannot represent")
class PathOption(GoodEncoder, name="broken"):
    class Options(GoodEncoder.Options):
        file: Path = option("table.txt", "Not plain data.")


@breaks("validation", "meta")
class ReadsItsWeights(GoodEncoder, name="broken"):
    def set_up(self):
        self.rows = self.linear.weight.tolist()


@breaks("bf16", "dtype")
class MixesTypes(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return torch.zeros(x.shape, device=x.device).index_put((mask,), x[mask])


@breaks("bf16", "in mixed precision")
class LosesDigits(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return (x + 512) - 512 + 0 * x


@breaks("device", f"`zeros` made a tensor on the default device (at {__file__}:")
class NoDevice(GoodEncoder, name="broken"):
    def mix(self, x, mask):
        return x + torch.zeros(self.dim)


@breaks("device", "`ones` would stay on the CPU")
class PlainTensor(GoodEncoder, name="broken"):
    def set_up(self):
        self.ones = torch.ones(self.dim)

    def mix(self, x, mask):
        return x * self.ones


class GoodDecoder(Decoder, name="good"):
    """A running sum, and the first feature of the source's summary."""

    def __init__(self, options, input_dim, memory_dim=None):
        super().__init__(options, input_dim, memory_dim)
        self.add_position()

    def mix(self, x, mask, state):
        sums = (x * mask.unsqueeze(-1)).cumsum(1) + state.per_hypothesis.get("sum", 0)
        state.per_hypothesis["sum"] = sums[:, -1:]
        return sums

    def source(self, state, rows):
        return per_hypothesis(state.memory.summary, rows)

    def forward(self, x, mask, state):
        x = self.mix(self.enter(x, mask, state)[0], mask, state)
        if state.memory is not None:
            x = x + self.source(state, len(x))[:, None, :1]
        return Memory(x, mask, summary=last_real(x, mask))


@breaks("shapes", "from the last real token's state")
class MeanSummary(GoodDecoder, name="broken"):
    def forward(self, x, mask, state):
        return Memory(super().forward(x, mask, state).states, mask)


@breaks("future", "when later tokens changed", "stepping", "reordering")
class Peeks(GoodDecoder, name="broken"):
    def mix(self, x, mask, state):
        return x + (x * mask.unsqueeze(-1)).sum(1, keepdim=True)


@breaks("stepping", "in steps of 1 token", "reordering")
class Forgets(GoodDecoder, name="broken"):
    def mix(self, x, mask, state):
        return x.cumsum(1)


@breaks("stepping", "in steps with padded rows")
class PaddingAdvances(GoodDecoder, name="broken"):
    def mix(self, x, mask, state):
        return super().mix(x, torch.ones_like(mask), state)


@breaks("reordering", "after hypotheses were swapped and copied")
class OwnContainer(GoodDecoder, name="broken"):
    def mix(self, x, mask, state):
        sums = (x * mask.unsqueeze(-1)).cumsum(1)
        if hasattr(state, "sum"):
            sums = sums + per_hypothesis(state.sum, len(x))
        state.sum = sums[:, -1:]
        return sums


@breaks("reordering", "RuntimeError")
class NoBeams(GoodDecoder, name="broken"):
    def source(self, state, rows):
        return state.memory.summary


@breaks("reordering", "after a finished source was dropped")
class KeepsOldSources(GoodDecoder, name="broken"):
    def source(self, state, rows):
        kept = vars(state).setdefault("kept", state.memory.summary)
        return per_hypothesis(kept[: len(state.memory.mask)], rows)


@breaks("gradients", "no gradient reaches the source")
class IgnoresSource(GoodDecoder, name="broken"):
    def source(self, state, rows):
        return super().source(state, rows).detach()


class GoodAttention(ScoredAttention, name="good"):
    def score(self, queries, keys):
        return queries @ keys.mT / 4

    def shares(self, scores, mask, positions, weights):
        bias = 0 if positions.bias is None else positions.bias.squeeze(1)
        return masked_softmax(scores + bias, mask)

    def forward(self, queries, kv, mask, positions, state, weights=False):
        scores = self.score(self.query(queries), kv.keys.squeeze(1))
        shares = self.shares(scores, mask, positions, weights)
        return shares @ kv.values.squeeze(1), shares.unsqueeze(1) if weights else None


@breaks("shapes", "the context has shape [3, 7, 24], and should be [N, T, output_dim] = [3, 7, 5]")
class WrongWidth(GoodAttention, name="broken"):
    def __init__(self, options, site):
        super().__init__(options, site)
        self.output_dim = 5


@breaks("weights", "a masked key has weight", "padding", "future", "stepping", "reordering")
class NoMask(GoodAttention, name="broken"):
    def shares(self, scores, mask, *rest):
        return super().shares(scores, torch.ones_like(mask), *rest)


@breaks("weights", "weights sum to 2, not 1")
class Unnormalised(GoodAttention, name="broken"):
    def shares(self, *arguments):
        return 2 * super().shares(*arguments)


@breaks("weights", "the context changed by")
class TwoPaths(GoodAttention, name="broken"):
    def shares(self, scores, mask, positions, weights):
        return super().shares(scores * (2 if weights else 1), mask, positions, weights)


@breaks("positions", "`positions.bias` has no effect")
class NoBias(GoodAttention, name="broken"):
    def shares(self, scores, mask, positions, weights):
        return masked_softmax(scores, mask)


@breaks("positions", "`positions.rotate` has no effect")
class NoRotation(GoodAttention, name="broken"):
    def __init__(self, options, site):
        super().__init__(options, site)
        self.head_dim = site.source_dim


@breaks("stepping", "As cross-attention: the output changed", "reordering")
class CoverageNotStateful(GoodAttention, name="broken"):
    def shares(self, scores, *rest):
        return super().shares(scores.cumsum(1), *rest)


@breaks("shapes", "the bias has shape [3, 7, 7]")
class BiasWithoutHeads(PositionalEncoding, name="broken"):
    def embed(self, x, positions):
        return x + positions.unsqueeze(-1)

    def bias(self, queries, keys):
        return (queries.unsqueeze(2) - keys.unsqueeze(1)).float()


@breaks("effect", "with other self-attention: it was accepted, and changes nothing")
class NeverRefuses(PositionalEncoding, name="broken"):
    def rotate(self, x, positions):
        return x * positions.cos()[:, None, :, None].to(x.dtype)


@breaks("length", "IndexError")
class UndeclaredLimit(PositionalEncoding, name="broken"):
    def __init__(self, options, site):
        super().__init__(options, site)
        self.table = nn.Embedding(512, site.dim)

    def embed(self, x, positions):
        return x + self.table(positions)


@breaks("future", "when later tokens were cut", "stepping", "reordering")
class NeedsTheLength(PositionalEncoding, name="broken"):
    def embed(self, x, positions):
        return x + (positions / positions.amax(1, keepdim=True).clamp(min=1)).unsqueeze(-1)


class GoodObjective(Objective, name="good"):
    def __init__(self, options, model):
        super().__init__(options, model)
        if model.decoder is None:
            raise options.refuse(None, "needs a decoder")

    def prepare(self, batch, generator):
        tokens, real = batch["target"], batch["target.mask"][:, 1:]
        shifted = {"target": tokens[:, :-1], "target.mask": real}
        return batch | shifted | {"labels": tokens[:, 1:], "chosen": self.choose(real, generator)}

    def choose(self, real, generator):
        return real

    def count(self, batch):
        return int(batch["chosen"].sum())

    def loss(self, outputs, batch):
        logits = outputs.heads["tokens"](outputs.decoder.states[batch["chosen"]])
        labels = batch["labels"][batch["chosen"]]
        return Loss(nn.functional.cross_entropy(logits, labels, reduction="sum"))


class GoodRandomObjective(GoodObjective, name="good"):
    def choose(self, real, generator):
        return real & (torch.rand(real.shape, generator=generator) < 0.5)


@breaks("shapes", "With an encoder alone: KeyError")
class AcceptsAnyModel(GoodObjective, name="broken"):
    def __init__(self, options, model):
        Objective.__init__(self, options, model)


@breaks("shapes", "it keeps a reference to the model")
class KeepsModel(GoodObjective, name="broken"):
    def __init__(self, options, model):
        super().__init__(options, model)
        self.model = model


@breaks("shapes", "`report` returns [], and `metrics` lists ['accuracy']")
class MissingMetric(GoodObjective, name="broken"):
    metrics = {"accuracy": True}


@breaks("preparing", "drew from the global generator")
class GlobalChance(GoodRandomObjective, name="broken"):
    def choose(self, real, generator):
        return super().choose(real, None)


@breaks("preparing", "changed the batch given to it")
class EditsBatch(GoodObjective, name="broken"):
    def prepare(self, batch, generator):
        batch.update(super().prepare(batch, generator))
        return batch


@breaks("padding", "the loss changed by")
class LossOnPadding(GoodObjective, name="broken"):
    def choose(self, real, generator):
        return torch.ones_like(real)


@breaks("padding", "with other states under the mask")
class RandomLossOnPadding(GoodRandomObjective, name="broken"):
    def choose(self, real, generator):
        return super().choose(torch.ones_like(real), generator)


@breaks("neighbours", "from the sum over each sentence alone", "empty")
class MeanLoss(GoodObjective, name="broken"):
    def loss(self, outputs, batch):
        return Loss(super().loss(outputs, batch).total / self.count(batch))


@breaks("neighbours", "16 times the sentences", "empty")
class RandomMeanLoss(MeanLoss, GoodRandomObjective, name="broken"):
    pass


@breaks("future", "a decoder that copies its input has no loss")
class NoShift(GoodObjective, name="broken"):
    def prepare(self, batch, generator):
        return batch | {"labels": batch["target"], "chosen": batch["target.mask"]}


GOOD = [GoodEncoder, GoodDecoder, GoodAttention, GoodObjective, GoodRandomObjective]


@pytest.mark.parametrize("part", GOOD)
def test_the_parts_that_get_broken_pass(part):
    check(part)


@pytest.mark.parametrize(("part", "name", "message", "also"), BROKEN)
def test_the_kit_catches_a_broken_part(part, name, message, also):
    with pytest.raises(ConformanceError) as caught:
        check(part)
    failures = caught.value.failures
    assert set(failures) == {name, *also}, caught.value
    assert message in failures[name] and message in str(caught.value)
    assert str(caught.value).count("Usual cause: ") == len(failures)


def test_every_check_has_a_broken_part():
    parts = [*GOOD, NeverRefuses]
    plans = [checks for part in parts for _, checks in PLANS[part.kind](part.Options())]
    names = {"build"} | {each.name for checks in plans for each in checks}
    assert {case.values[1] for case in BROKEN} == names
