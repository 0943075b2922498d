"""Continues prompts."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from plait import PlaitError, notice
from plait.data import in_batches
from plait.interfaces import Hypothesis, RunContext, Search

if TYPE_CHECKING:
    from plait_lm.task import LanguageModel

NOTHING = Hypothesis([], 0.0, 0.0)
"""What follows an empty line."""
MAX_CHARACTERS_PER_TOKEN = 64
"""A prompt with more characters than this for each token of the limit is refused untokenized."""


class Prompt:
    """A text, the `ids` that the model is given for it, and the `cap` on new tokens."""

    def __init__(self, run: RunContext, options: "LanguageModel.Options", text: str) -> None:
        self.text, self.tokenizer = text, run.tokenizers["target"]
        if self.tokenizer.backward:
            raise PlaitError("this model reads backward, and continues no text. Use `plait score`.")
        self.wanted = bool(text.strip()) or options.continue_empty
        most = options.max_input_length
        too_long = len(text) > MAX_CHARACTERS_PER_TOKEN * most
        [self.words] = self.tokenizer.encode(["" if too_long else text])
        if too_long or len(self.words) > most:
            raise PlaitError(
                f"the prompt {text[:30]!r}… is past the limit of {most:,} tokens. Shorten it, or "
                "raise `task.max_input_length`."
            )
        begun = options.begin_prompts or not self.words
        self.ids = [self.tokenizer.vocabulary.bos] * begun + self.words
        self.cap = options.new_tokens
        if options.total_tokens is not None:
            self.cap = options.total_tokens - len(self.ids)
            if self.cap < 1 and self.wanted:
                raise PlaitError(
                    f"the prompt {text[:30]!r}… has {len(self.ids)} tokens, and "
                    f"`task.total_tokens` is {options.total_tokens}. Shorten it, or set "
                    "`task.new_tokens`."
                )
        limit = run.model.decoder and run.model.decoder.limit
        if limit and len(self.ids) >= limit:
            raise PlaitError(
                f"the prompt {text[:30]!r}… takes {len(self.ids)} positions, which leaves none of "
                f"the model's {limit} to write in. Shorten it."
            )
        self.capped_by_positions = bool(limit and len(self.ids) + self.cap > limit)
        if limit:
            self.cap = min(self.cap, limit - len(self.ids))
        # Sampling tells prompts apart by their tokens. Stored runs seed an empty one by its cap.
        self.seed = 0 if self.words else self.cap

    def report_position_limit(self, written: int) -> None:
        if self.capped_by_positions and written >= self.cap:
            limit = len(self.ids) + self.cap
            notice(f"A text was cut off at the model's limit of {limit:,} positions.")

    def continuation(self, tokens: list[int]) -> str:
        """What `tokens` add. They are decoded in context, which decides the space before them."""
        before, after = self.tokenizer.decode([self.words, [*self.words, *tokens]])
        same = next(
            (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None
        )
        added = after[len(before) if same is None else same :]
        spaced_already = self.text[-1:].isspace() and not before[-1:].isspace()
        return added.lstrip(" ") if spaced_already else added

    def record(self, hypothesis: Hypothesis) -> dict[str, Any]:
        added, cap = self.continuation(hypothesis.tokens), self.cap if self.wanted else 1
        return {
            "output": _one_line(self.text + added),
            "continuation": added,
            "score": hypothesis.score,
            "log_probability": hypothesis.log_probability,
            "finish_reason": hypothesis.finish_reason(cap, self.tokenizer.vocabulary),
        }


def continue_all(
    run: RunContext, options: "LanguageModel.Options", texts: Sequence[str], window: int | None
) -> list[tuple[dict[str, Any], list[int]]]:
    """Each text's record, and the ids of the prompt and its best continuation.

    A prompt longer than the model's `window` counts as truncated, since its start is not read.
    """
    assert run.search is not None
    prompts, scorer = [Prompt(run, options, text) for text in texts], run.scorer()
    examples = {prompt: {"target": prompt.ids} for prompt in prompts if prompt.wanted}
    # What is written takes room too, so a batch holds fewer short prompts than would fit.
    longest = max((len(prompt.ids) for prompt in prompts), default=1)
    cap = max((prompt.cap for prompt in examples), default=0)
    tokens = max(options.batch_tokens * longest // (longest + cap), 1)
    found: dict[Prompt, list[Hypothesis]] = {}
    for rows, batch in in_batches(examples, tokens, run.device):
        caps = torch.tensor([prompt.cap for prompt in rows], device=run.device)
        ids, mask = batch["target"], batch["target.mask"]
        state = Search.seed_rows(scorer.start(batch), [each.seed for each in rows], run.device)
        found |= zip(rows, run.search.search(scorer, state, ids, mask, caps), strict=True)
    results = []
    for prompt in prompts:
        hypotheses = found.get(prompt, [NOTHING])
        ranked = [prompt.record(each) for each in hypotheses]
        prompt.report_position_limit(len(hypotheses[0].tokens))
        truncated = prompt.wanted and window is not None and len(prompt.words) > window
        record = {"input": prompt.text, **ranked[0], "truncated": truncated, "hypotheses": ranked}
        results.append((record, prompt.ids + hypotheses[0].tokens))
    return results


def stream(run: RunContext, options: "LanguageModel.Options", text: str) -> Iterator[str]:
    assert run.search is not None
    prompt, scorer = Prompt(run, options, text), run.scorer()
    yield (shown := _one_line(text))
    if not prompt.wanted:
        return
    ids = torch.tensor([prompt.ids], device=run.device)
    written: list[int] = []
    whole = shown
    state = Search.seed_rows(scorer.start({}), [prompt.seed], run.device)
    for token in run.search.stream(scorer, state, ids, prompt.cap):
        written.append(token)
        whole = _one_line(text + prompt.continuation(written))
        settled = whole.rstrip("\N{REPLACEMENT CHARACTER}")  # a character's bytes may be arriving
        if len(settled) > len(shown):
            yield settled[len(shown) :]
            shown = settled
    yield whole[len(shown) :]
    prompt.report_position_limit(len(written))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
