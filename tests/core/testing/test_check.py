"""How `check` is called, and what it leaves behind."""

import pytest
import torch
from torch import nn

from plait import PlaitError
from plait.interfaces import Decoder, Encoder, Memory, option
from plait.nn import CrossAttention, last_real
from plait.testing import ConformanceError, check


class Gain(Decoder, name="gain"):
    """Unregistered, with a required option, and with a scalar made on the default device."""

    class Options(Decoder.Options):
        gain: float = option(..., "Multiplies the input.")

    def __init__(self, options, input_dim, memory_dim=None):
        super().__init__(options, input_dim, memory_dim)
        if memory_dim:
            self.attention = CrossAttention(options.attention, self.dim, memory_dim)
        self.add_position()

    def forward(self, x, mask, state):
        x, positions = self.enter(x, mask, state)
        x = x / torch.tensor(self.options.gain)
        if state.memory is not None:
            x = x + self.attention(x, positions.queries, mask, state.child("cross"))[..., :1]
        return Memory(x, mask, summary=last_real(x, mask))


class PlainLstm(Encoder, name="plain_lstm"):
    """torch's own layer under autocast, whether or not this CPU has bfloat16."""

    def __init__(self, options, input_dim):
        super().__init__(options, input_dim)
        self.lstm = nn.LSTM(self.dim, self.dim, batch_first=True)
        self.add_position()

    def forward(self, x, mask):
        return Memory(self.lstm(self.enter(x, mask)[0])[0], mask)


def test_options_are_keywords_or_an_instance():
    check(Gain, gain=2)
    with pytest.raises(ConformanceError, match="NaN or infinity"):
        check(Gain.Options(gain=2), gain=0)


def test_torchs_own_recurrent_layer_passes():
    check(PlainLstm)


def test_torch_is_left_as_it_was():
    def state():
        flags = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        return *flags, torch.get_default_device(), torch.backends.mkldnn.enabled

    with torch.no_grad():
        before, generator = state(), torch.get_rng_state()
        check(Gain.Options(gain=2))
        assert state() == before
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        (Gain, {}, "gain: is required"),
        (Gain, {"gain": 1, "dropuot": 0}, "Did you mean 'dropout'"),
        (Encoder, {}, "needs a name"),
        ("gru", {}, "takes a part's class"),
    ],
)
def test_a_mistake_is_not_a_failure_of_the_part(part, options, message):
    with pytest.raises(PlaitError, match=message):
        check(part, **options)


def test_a_kind_with_no_checks_does_not_pass_in_silence(registry):
    with pytest.raises(PlaitError, match="no checks for a metric"):
        check(registry.find("metric", "bleu"))
