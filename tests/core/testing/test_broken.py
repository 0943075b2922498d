"""Each check fails, with its message, on a part that is broken on purpose."""

from pathlib import Path

import pytest
import torch
from torch import nn

from plait.interfaces import (
    Decoder,
    Encoder,
    FeedForward,
    Loss,
    Memory,
    Mixer,
    Norm,
    Objective,
    PositionalEncoding,
    ScoredAttention,
    option,
)
from plait.nn import AuxiliaryLoss, last_real, masked_softmax, per_hypothesis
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


class GoodMixer(Mixer, name="good"):
    """A moving average with a learned decay, token by token."""

    def __init__(self, options, site):
        super().__init__(options, site)
        self.linear = nn.Linear(site.dim, 2 * site.dim)

    def gates(self, x, mask):
        values, decays = self.linear(x).chunk(2, dim=-1)
        return values, decays.sigmoid().masked_fill(~mask.unsqueeze(-1), 1)

    def scan(self, values, decays, hidden):
        outputs = []
        for value, decay in zip(values.unbind(1), decays.unbind(1), strict=True):
            outputs.append(hidden := decay * hidden + (1 - decay) * value)
        return torch.stack(outputs, dim=1)

    def load(self, state):
        return state.per_hypothesis.get("hidden", 0)

    def store(self, state, hidden):
        state.per_hypothesis["hidden"] = hidden

    def forward(self, x, mask, positions, state):
        outputs = self.scan(*self.gates(x, mask), self.load(state))
        self.store(state, outputs[:, -1])
        return outputs


class GoodBidirectional(GoodMixer, name="good"):
    bidirectional = True

    def forward(self, x, mask, positions, state):
        outputs = super().forward(x, mask, positions, state)
        return outputs if self.site.causal else outputs + self.summary_of(x, mask)

    def summary_of(self, x, mask):
        return (x * mask.unsqueeze(-1)).sum(1, keepdim=True).tanh()


@breaks("shapes", "should be [N, T, output_dim] = [3, 7, 16]")
class UndeclaredWidth(GoodMixer, name="broken"):
    def forward(self, *arguments):
        return super().forward(*arguments).repeat(1, 1, 2)


@breaks("state", "the state `hidden` changed by", "stepping")
class PaddingDecays(GoodMixer, name="broken"):
    def gates(self, x, mask):
        return super().gates(x, torch.ones_like(mask))


@breaks("state", "[1, 3, 16], and should begin with N = 3", "reordering")
class LayersFirst(GoodMixer, name="broken"):
    def load(self, state):
        return state.per_hypothesis.get("hidden", [0])[0]

    def store(self, state, hidden):
        super().store(state, hidden.unsqueeze(0))


@breaks("stepping", "does not start from `state.per_hypothesis`", "reordering", "long")
class StartsAfresh(GoodMixer, name="broken"):
    def load(self, state):
        return 0

    def store(self, state, hidden):
        pass


@breaks("reordering", "the state is kept on the module")
class StateOnModule(GoodMixer, name="broken"):
    def load(self, state):
        return self.hidden[0] if state.per_source else 0

    def store(self, state, hidden):
        self.hidden, state.per_source["started"] = [hidden.detach()], hidden.detach()


@breaks("future", "masked with `tril`", "stepping", "reordering", "long", "training")
class ReadsAhead(GoodBidirectional, name="broken"):
    def forward(self, x, mask, positions, state):
        return super().forward(x, mask, positions, state) + self.summary_of(x, mask)


@breaks("neighbours", "a statistic is taken over the batch", "reordering", "long", "training")
class ReadsOtherRows(GoodMixer, name="broken"):
    def gates(self, x, mask):
        return super().gates(x * len(x), mask)


@breaks("padding", "In an encoder: the output changed by", "training")
class EncodesPadding(GoodBidirectional, name="broken"):
    def summary_of(self, x, mask):
        return x.sum(1, keepdim=True).tanh()


@breaks("directions", "no output depends on later tokens")
class OnlyClaimsBothWays(GoodMixer, name="broken"):
    bidirectional = True


@breaks("long", "the state is lost or not decayed between chunks")
class DropsStateBetweenChunks(GoodMixer, name="broken"):
    def scan(self, values, decays, hidden):
        chunks = zip(values.split(64, 1), decays.split(64, 1), strict=True)
        return torch.cat([GoodMixer.scan(self, *chunk, hidden) for chunk in chunks], dim=1)


@breaks("long", "contains NaN or infinity on 300 tokens")
class DividesByDecays(GoodMixer, name="broken"):
    def scan(self, values, decays, hidden):
        products = decays.cumprod(1)
        sums = ((1 - decays) * values / products).cumsum(1)
        return products * (sums.transpose(0, 1) + hidden).transpose(0, 1)


@breaks("training", "when later tokens changed")
class LeaksInTraining(GoodBidirectional, name="broken"):
    def forward(self, x, mask, positions, state):
        outputs = super().forward(x, mask, positions, state)
        return outputs + self.summary_of(x, mask) if self.training else outputs


@breaks("gradients", "no gradient reaches the input")
class DetachedMixer(GoodMixer, name="broken"):
    def gates(self, x, mask):
        return super().gates(x.detach(), mask)


@breaks("bf16", "Cast with")
class LerpsAcrossTypes(GoodMixer, name="broken"):
    def gates(self, x, mask):
        values, decays = super().gates(x, mask)
        return values.lerp(x, 0.5), decays


@breaks("validation", "Compute such numbers in plain Python")
class ReadsItsScale(GoodMixer, name="broken"):
    def __init__(self, options, site):
        super().__init__(options, site)
        self.scale = self.linear.weight.norm().item()


@breaks("saving", "outside `state_dict()`")
class UnsavedFeatures(GoodMixer, name="broken"):
    def __init__(self, options, site):
        super().__init__(options, site)
        self.register_buffer("features", torch.randn(site.dim), persistent=False)

    def gates(self, x, mask):
        return super().gates(x * self.features, mask)


class GoodRouter(FeedForward, name="good"):
    """Has more experts than the kit has tokens, and a weight that only its auxiliary loss uses."""

    per = "token"

    def __init__(self, options, site):
        super().__init__(options, site)
        self.router = nn.Linear(site.dim, 20)
        self.experts = nn.ModuleList(nn.Linear(site.dim, site.dim) for _ in range(20))
        self.probe = nn.Linear(site.dim, 1)
        self.penalty = AuxiliaryLoss("penalty", 0.1, per=self.per)

    def route(self, x, mask):
        return self.router(x).softmax(-1).max(-1, keepdim=True)

    def report(self, values, mask):
        self.penalty(values)

    def forward(self, x, mask):
        self.report(self.probe(x).squeeze(-1).square(), mask)
        weights, chosen = self.route(x, mask)
        used = chosen.unique().tolist()
        return 10 * weights * sum(self.experts[each](x) * (chosen == each) for each in used)


class GoodSequenceLoss(GoodRouter, name="good"):
    per = "sequence"

    def report(self, values, mask):
        self.penalty((values * mask).sum(1) / mask.sum(1).clamp(min=1))


class GoodNoisyRouter(GoodRouter, name="good"):
    def forward(self, x, mask):
        return super().forward(x + torch.randn_like(x) if self.training else x, mask)


@breaks("tokenwise", "To mix tokens, write a `Mixer`", "training")
class ShiftsTokens(GoodRouter, name="broken"):
    def route(self, x, mask):
        return super().route(x.cumsum(1), mask)


@breaks("training", "a router's capacity")
class DropsTokensInTraining(GoodRouter, name="broken"):
    def route(self, x, mask):
        weights, chosen = super().route(x, mask)
        over_capacity = self.training & (mask.cumsum(1) > 4)
        return weights * ~over_capacity.unsqueeze(-1), chosen


@breaks("gradients", "no gradient reaches `router.weight`, `router.bias`.")
class UntrainedRouter(GoodRouter, name="broken"):
    def route(self, x, mask):
        return [each.detach() for each in super().route(x, mask)]


@breaks("auxiliary", "`penalty` changed by")
class PenalisesPadding(GoodSequenceLoss, name="broken"):
    def report(self, values, mask):
        self.penalty(values.mean(1))


@breaks("auxiliary", "when the batch was split")
class PenalisesTheBatch(GoodRouter, name="broken"):
    def report(self, values, mask):
        self.penalty(values * (values * mask).sum() / mask.sum().clamp(min=1))


@breaks("auxiliary", "Do not average over the batch", "empty", "gradients", "bf16", "device")
class ReportsAScalar(GoodRouter, name="broken"):
    def report(self, values, mask):
        self.penalty(values.mean())


@breaks("auxiliary", "`penalty` has no gradient", "gradients")
class DetachedPenalty(GoodRouter, name="broken"):
    def report(self, values, mask):
        self.penalty(values.detach())


@breaks("auxiliary", "is built, but not called in training", "gradients")
class UncalledPenalty(GoodRouter, name="broken"):
    def report(self, values, mask):
        pass


class GoodNorm(Norm, name="good"):
    def forward(self, x):
        return x / (x.square().mean(-1, keepdim=True) + self.eps).sqrt()


@breaks("shapes", "Padding may be a vector of zeros")
class NoEpsilon(Norm, name="broken"):
    def forward(self, x):
        return x / x.norm(dim=-1, keepdim=True)


@breaks("shapes", "a norm takes any number of leading dimensions")
class AssumesThreeDimensions(Norm, name="broken"):
    def forward(self, x):
        return x - x.mean(2, keepdim=True)


@breaks("padding", "Reduce over the last dimension only", "tokenwise", "training")
class NormalisesOverTime(GoodNorm, name="broken"):
    def forward(self, x):
        return super().forward(x - x.mean(-2, keepdim=True))


@breaks("training", "as BatchNorm")
class BatchNorm(Norm, name="broken"):
    def __init__(self, options, dim, eps):
        super().__init__(options, dim, eps)
        self.norm = nn.BatchNorm1d(dim, eps)

    def forward(self, x):
        return self.norm(x.reshape(-1, self.dim)).view_as(x)


GOOD = [
    *(GoodEncoder, GoodDecoder, GoodAttention, GoodObjective, GoodRandomObjective),
    *(GoodMixer, GoodBidirectional, GoodRouter, GoodSequenceLoss, GoodNoisyRouter, GoodNorm),
]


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


def test_a_stateful_self_attention_is_pointed_to_a_mixer(registry):
    class Stateful(GoodAttention, name="stateful"):
        stateful = True

    with pytest.raises(ConformanceError, match=r"write a `plait\.interfaces\.Mixer`"):
        check(registry.find("encoder", "transformer"), self_attention=Stateful.Options())
