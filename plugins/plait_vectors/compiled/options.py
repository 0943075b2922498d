"""The options of `hogwild`."""

from plait.interfaces import Trainer, option


class HogwildOptions(Trainer.Options):
    alternatives = ("epochs", "steps", "minutes")

    epochs: int | None = option(None, "Passes over the data. 5 if no bound is set.", ge=1)
    steps: int | None = option(None, "Batches to learn from.", ge=1)
    minutes: float | None = option(None, "Time to train for. Such runs do not repeat.", gt=0)
    batch_tokens: int = option(20_000, "Words that a thread takes at a time.", ge=1)
    lr: float | None = option(
        None, "First learning rate. If not set, 0.025 for skipgram and pv_dbow, else 0.05.", gt=0
    )
    threads: int | None = option(
        None, "As many as torch uses if not set. Only 1 repeats exactly.", ge=1, neutral=True
    )
