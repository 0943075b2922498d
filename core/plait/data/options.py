"""A recipe's `data` section."""

from pydantic import field_validator

from plait.interfaces.format import Format
from plait.interfaces.options import Options, option

SPLITS = ("train", "valid", "test")


class SplitOptions(Options):
    """How missing splits are carved out of `train`."""

    valid: int | float | None = option(None, "A share of train below 1, or a number of records.")
    test: int | float | None = option(None, "A share of train below 1, or a number of records.")
    seed: int = option(0, "Fixes the carving. It is apart from `train.seed`.", ge=0)

    @field_validator("valid", "test", mode="before")
    @classmethod
    def _share_or_count(cls, size: object) -> object:
        share = isinstance(size, float) and 0 < size < 1
        if size is not None and not share and not (type(size) is int and size >= 1):
            raise ValueError("expected a share between 0 and 1, or a whole number of records.")
        return size


class DataOptions(Options):
    """The corpus: a shipped one's name, or a format for each split."""

    train: Format.Options | None = option(None, "What the model learns from.")
    valid: Format.Options | None = option(None, "What guides training. Carved if not given.")
    test: Format.Options | None = option(None, "What is scored at the end.")
    split: SplitOptions = option({}, "How missing splits are carved out of train.")
    languages: dict[str, str] = option({}, "The language code of each field, where known.")
