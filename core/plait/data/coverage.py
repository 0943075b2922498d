"""Warns when a checkpoint's tokenizer cannot read the training text, as in another language."""

from itertools import islice

from plait.data.splits import Split
from plait.interfaces import Task, Tokenizer
from plait.messages import notice

SAMPLED_RECORDS, SAMPLED_CHARACTERS = 300, 500
MOST_UNKNOWN = 0.1
MOST_TOKENS_A_WORD = 1.65
"""An English vocabulary cuts an English word into about 1.2 tokens, and a French one into 1.8."""
ONE_LANGUAGE = range(20_000, 100_000)
"""The size of a vocabulary that has most words of one language."""
SPACED_WORD = (
    r"(?<!\S)(?:(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])[\p{L}\p{M}])+(?=\p{P}*(?!\S))"
)


def check_coverage(tokenizer: Tokenizer, task: Task, train: Split, source: str) -> None:
    """Give a notice if many tokens are unknown, or if words are cut into many pieces."""
    import regex  # type: ignore[import-untyped]

    rows = islice(train, 0, None, -(-len(train) // SAMPLED_RECORDS))
    texts = [task.texts(row).get("source", "")[:SAMPLED_CHARACTERS] for row in rows]
    ids = [each for own in tokenizer.encode(texts) for each in own]
    unknown = ids.count(tokenizer.vocabulary.unk or -1) / max(len(ids), 1)
    words = [regex.findall(SPACED_WORD, text) for text in texts]
    pieces = sum(map(len, tokenizer.encode([" ".join(own).lower() for own in words])))
    count = sum(map(len, words))
    if unknown > MOST_UNKNOWN:
        problem = f"{unknown:.0%} of its tokens are unknown"
    elif (
        tokenizer.vocabulary.size in ONE_LANGUAGE
        and pieces > len(ids) / 3  # and not just the few foreign names in unspaced text
        and pieces > MOST_TOKENS_A_WORD * count
    ):
        problem = f"its words are cut into {pieces / count:.1f} pieces on average"
    else:
        return
    notice(
        f"The tokenizer of {source} can hardly read this text: {problem}. If the text is in "
        "another language than the checkpoint, the model will be poor. Set `init.from` to a "
        "multilingual one: hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 to "
        "classify or embed, or hf:google-bert/bert-base-multilingual-cased to tag or answer."
    )
