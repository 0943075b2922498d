"""What goes in, what comes out and how it is scored."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import nn

from plait.errors import PlaitError
from plait.interfaces.batch import Example, Row
from plait.interfaces.context import RunContext
from plait.interfaces.search import Scorer
from plait.registry.options import option
from plait.registry.part import Part

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from plait.model import Model

Statistics: TypeAlias = "NDArray[np.float64] | csr_array"
"""One row of counts an example: [examples, K]."""


@dataclass(frozen=True)
class Assessment:
    """How a model did on each example. Kept apart, they can be resampled and grouped.

    Attributes:
        records: one an example, JSON-ready, with `input`, `reference` and `output` as text.
        statistics: for each metric, one row of counts an example: [examples, K]. Where K is large
            and most counts are 0, give a `scipy.sparse.csr_array`.
        signatures: for a metric, what someone else needs to reproduce it.
        details: anything else to report beside the scores, JSON-ready, such as counts. A `loss`
            here spares the pass that would measure the objectives.
        groups: one id an example, shared by examples that are not independent. A study resamples
            whole groups. If None, it groups by document, and by equal `together` or `inputs`.
    """

    records: list[dict[str, Any]]
    statistics: Mapping[str, Statistics]
    signatures: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    groups: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and len(self.groups) != len(self.records):
            raise ValueError(
                f"an Assessment has {len(self.records)} records and {len(self.groups)} `groups`. "
                "Give one id for each record."
            )


class Task(Part, kind="task"):
    """Connects text to a model. `languages` is the corpus's language for each field, if known.

    A new task sets `fields` and `inputs`, and writes `metrics`, `heads`, `examples`, `predict` and
    `assess`. Everything else has a default.

    Attributes:
        columns: for each of `fields`, the corpus's field to read it from. Itself unless set.
        learned: what `learn` gave. It is empty while a recipe is only being checked.
    """

    fields: tuple[str, ...]
    """What each record of the corpus holds. If options decide, set it before `__init__` runs."""
    inputs: tuple[str, ...]
    """The fields that the model is given. Carving keeps records with equal inputs together."""
    together: tuple[str, ...] = ()
    """The fields that carving compares in place of `inputs`, such as a question's context.

    A study resamples the records that share them as one group.
    """
    reads_documents: ClassVar[bool] = False
    """Whether rows also get a `document` id, if the format has one. Carving keeps them whole."""
    label: str | None = None
    """The field that holds a class, if one does. Carving keeps the classes in proportion."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The options that cannot be overridden on a trained run."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Recipe sections, such as `objectives` and `search`, to use where a recipe gives none."""
    reads_any_run: ClassVar[bool] = False
    """Whether it needs only a run's first stack, and so may replace a trained run's task."""

    class Options(Part.Options):
        batch_tokens: int = option(
            4096, "Input tokens a batch when scoring and predicting.", ge=1, neutral=True
        )

    options: Options

    def __init__(self, options: Options, languages: Mapping[str, str]) -> None:
        super().__init__(options)
        self.columns = {name: name for name in self.fields}
        self.learned: dict[str, Any] = {}

    @property
    @abstractmethod
    def metrics(self) -> dict[str, bool]:
        """The scores that `score` gives, the main one first, each True if higher is better.

        If one is called `loss`, it stands for the objectives' figures, which are not measured.
        """

    def check(self, run: RunContext) -> None:
        """Refuse a recipe that this task cannot serve. Its tokenizers have learned nothing yet."""

    def check_row(self, row: Row) -> None:
        """Raise a PlaitError for a record that cannot be used. Its file and line are added."""

    def check_input(self, text: str) -> None:
        """Raise a PlaitError for a line that `predict` refuses. Its file and line are added."""

    def learn(self, rows: Iterable[Row]) -> dict[str, Any]:
        """What the task must know of the training rows, such as their labels, JSON-ready.

        It is stored with the run, and is `self.learned` by the time that `heads` is called.
        """
        return {}

    def is_labelled(self, rows: Iterable[Row]) -> bool:
        """Return whether a held-out split has references to score against. Asked before training.

        Raise a PlaitError for references that the model could never match.
        """
        wanted = [name for name in self.fields if name not in self.inputs]
        return not wanted or any(row[name].strip() for row in rows for name in wanted)

    def evaluation_split(self, split: str) -> str | None:
        """Return the split of the corpus whose rows `assess` is given when `split` is scored.

        A task that brings a benchmark of its own returns None. It is then given no rows, is scored
        once, and has no say in which weights are kept.
        """
        return split

    def texts(self, row: Row) -> dict[str, str]:
        """Return the text that tokenizers learn from, by side: `source`, `target` or both."""
        return {"source": " ".join(row[name] for name in self.inputs)}

    def labels_in(self, row: Row) -> Sequence[str]:
        """The labels that a row teaches, for `plait data` to count."""
        return [row[self.label]] if self.label else []

    @abstractmethod
    def heads(self, model: "Model") -> dict[str, nn.Module]:
        """The layers that turn hidden states into answers. Refuses a model that does not fit."""

    @abstractmethod
    def examples(
        self, run: RunContext, rows: Sequence[Row], *, training: bool
    ) -> list[Example | str]:
        """The rows as token ids, all with the same names. A row may give any number of examples.

        In training, a row may give the reason to drop it instead. Results are cached, so they may
        depend on the task's options, `learned`, the run's tokenizers, its stacks' `limit` and
        `endless`, and nothing else. Training counts, in a notice, the examples whose `truncated`
        is not empty.
        """

    def frame(self, run: RunContext, ids: Sequence[int]) -> tuple[list[int], int]:
        """One text as the run's first stack is used to it, and the place of its first token."""
        framed, owners = run.tokenizers["source"].frame(ids)
        return framed, owners.index(0) if ids else 0

    def carries_state(self, model: "Model") -> bool:
        """Whether each example goes on from the last, with the decoder's state carried over."""
        return False

    def scorer(self, run: RunContext) -> Scorer:
        """The run's own model, as a search sees it."""
        return run.model.scorer()

    def size(self, lengths: Mapping[str, Any]) -> Any:
        """Return the tokens that each example counts for in a batch, given its columns' lengths."""
        return lengths["source" if "source" in lengths else "target"]

    @abstractmethod
    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        """One JSON-ready record an input, in order. Its `output` is the answer as a line."""

    def line(self, row: Row) -> str:
        """A row's `inputs` as `predict` takes them: with tabs between, if there are several."""
        return "\t".join(row[field].replace("\t", " ") for field in self.inputs)

    def cells(self, record: Mapping[str, Any]) -> dict[str, str]:
        """What one of `predict`'s records adds to its row of a table, always by the same names."""
        return {"prediction": record["output"]}

    def vectors(self, record: Mapping[str, Any]) -> NDArray[np.float64]:
        """What one of `predict`'s records adds to a .npy file: [rows, width]."""
        raise PlaitError(f"the task {self.name} gives no vectors. Write to another kind of file.")

    def stream(self, run: RunContext, text: str) -> Iterator[str]:
        """The `output` for one input, in pieces as they are written."""
        yield self.predict(run, [text])[0]["output"]

    def likelihoods(self, run: RunContext, texts: Sequence[str]) -> list[dict[str, Any]]:
        """One record a text, each scored alone: its `log_probability`, and that of its `tokens`."""
        raise PlaitError(f"the task {self.name} gives texts no probability. Use a language model.")

    def explain(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        """`predict`'s records, with whatever shows how each answer came about.

        Reports and plots draw a record's `attention`: a list of mappings, each with a `kind`
        (`encoder`, `decoder` or `cross`), a `layer` from 1, its `queries` and `keys` as text, and
        `weights` [heads][queries][keys].
        """
        raise PlaitError(
            f"the task {self.name} does not explain its answers. Leave out `--explain`; "
            "`plait plot attention` draws what a stack attends to."
        )

    @abstractmethod
    def assess(self, run: RunContext, rows: Sequence[Row]) -> Assessment:
        """Answer every row, and compare each answer with its reference."""

    def score(self, metric: str, totals: NDArray[np.float64]) -> float:
        """Return one of `metrics` for any set of examples whose statistics sum to `totals`.

        By default the statistics are a numerator and a denominator, and this is their ratio.
        """
        return float(totals[0] / totals[1]) if totals[1] else 0.0
