"""A recipe's `init` section, and the sections that it brings with it."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import create_model

from plait.errors import PlaitError
from plait.interfaces import File, Options, option
from plait.recipe.nodes import Node

NETWORK = ("embedding", "target_embedding", "encoder", "decoder")
TOKENIZERS = ("tokenizer", "target_tokenizer")

if TYPE_CHECKING:
    _From = Options
else:  # `from` is a keyword, so no class body can declare it
    _field = (File, option(..., "Any RUN: a run folder, hf:NAME, or a file of word vectors."))
    _From = create_model("_From", __base__=Options, **{"from": _field})


class InitOptions(_From):
    """Another run to start from. Its parts are the defaults of this recipe's parts."""

    parts: list[str] | None = option(
        None,
        "What to take: embedding, target_embedding, encoder, decoder, a head such as heads.tokens, "
        "or just the tokenizer. All that fits if not set.",
        min_length=1,
    )
    vocabulary: Literal["kept", "own"] = option(
        "kept",
        "An embedding comes with its tokenizer (kept), or this recipe's tokenizer learns a "
        "vocabulary and takes the vectors of the tokens that both have (own).",
    )

    @property
    def source(self) -> str:
        return str(getattr(self, "from"))

    @property
    def takes_tokenizers(self) -> bool:
        return _takes_tokenizers(self.parts, self.vocabulary)


def inherited(init: Node) -> dict[str, Any]:
    """The sections that an `init` supplies. A malformed one gives none, and fails validation."""
    from plait.runs.sources import recipe_of

    given = init.plain() if isinstance(init.value, dict) else {}
    parts = given.get("parts")
    if not isinstance(given.get("from"), str) or not isinstance(parts, list | None):
        return {}
    origin = init.children["from"].origin
    try:
        theirs = recipe_of(origin.resolve(given["from"])).to_dict()
    except PlaitError as error:
        raise origin.error(f"init.from: {error}") from error
    names = [name for name in NETWORK if parts is None or name in parts]
    if names and not theirs["model"]["predictor"]:
        names += ["dim", *(["tie", "output_bias"] if parts is None else [])]
        model = theirs["model"]
        if not (model["encoder"] or model["decoder"]) and "dim" in model["embedding"]:
            # Word vectors keep their width, whatever the `dim` of the model that they go into.
            model["embedding"]["dim"] = model["embedding"]["dim"] or model["dim"]
        sections = {"model": {name: model[name] for name in names}}
    else:
        sections = {}
    if _takes_tokenizers(parts, given.get("vocabulary")):
        sections |= {name: theirs[name] for name in TOKENIZERS}
    return sections


def _takes_tokenizers(parts: list[str] | None, vocabulary: str | None) -> bool:
    asked = parts is None or any(name in parts for name in ("tokenizer", *NETWORK[:2]))
    return asked and vocabulary != "own"
