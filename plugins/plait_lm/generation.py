"""Generates continuations of prompts, in batches or as a stream."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from plait import PlaitError, notice
from plait.data import map_batches
from plait.errors import InputError
from plait.interfaces import Batch, Hypothesis, RunContext, Search

if TYPE_CHECKING:
    from plait_lm.task import LanguageModel

EMPTY = Hypothesis([], 0.0, 0.0)
"""The continuation of an empty line."""
MAX_CHARACTERS_PER_TOKEN = 64
"""A prompt with more characters than this per token of the limit is refused at once."""


class Prompt:
    """A prompt's text, its input `ids`, and the most tokens to generate after it."""

    def __init__(self, run: RunContext, options: "LanguageModel.Options", text: str) -> None:
        self.text, self.tokenizer = text, run.tokenizers["target"]
        if self.tokenizer.backward:
            raise PlaitError(
                "this model reads text backward, so it cannot generate. Use `plait score`."
            )
        self.generates = bool(text.strip()) or options.continue_empty
        max_length = options.max_input_length
        too_long = len(text) > MAX_CHARACTERS_PER_TOKEN * max_length
        [self.text_ids] = self.tokenizer.encode(["" if too_long else text])
        if too_long or len(self.text_ids) > max_length:
            raise InputError(
                f"the prompt {text[:30]!r}… exceeds the limit of {max_length:,} tokens. Shorten "
                "it, or raise `task.max_input_length`.",
                text,
            )
        add_bos = options.begin_prompts or not self.text_ids
        self.ids = [self.tokenizer.vocabulary.bos] * add_bos + self.text_ids
        self.max_new_tokens = options.new_tokens
        if options.total_tokens is not None:
            self.max_new_tokens = options.total_tokens - len(self.ids)
            if self.max_new_tokens < 1 and self.generates:
                raise PlaitError(
                    f"the prompt {text[:30]!r}… has {len(self.ids)} tokens, and "
                    f"`task.total_tokens` is {options.total_tokens}. Shorten it, or set "
                    "`task.new_tokens`."
                )
        limit = run.model.decoder and run.model.decoder.limit
        if limit and len(self.ids) >= limit:
            raise PlaitError(
                f"the prompt {text[:30]!r}… takes {len(self.ids)} positions, which leaves none of "
                f"the model's {limit} for generation. Shorten it."
            )
        self.capped_by_positions = bool(limit and len(self.ids) + self.max_new_tokens > limit)
        if limit:
            self.max_new_tokens = min(self.max_new_tokens, limit - len(self.ids))
        # Sampling is seeded by a prompt's tokens. Stored runs seed an empty one by its limit.
        self.seed = 0 if self.text_ids else self.max_new_tokens

    def report_position_limit(self, written: int) -> None:
        if self.capped_by_positions and written >= self.max_new_tokens:
            limit = len(self.ids) + self.max_new_tokens
            notice(f"A text was cut off at the model's limit of {limit:,} positions.")

    def continuation(self, tokens: list[int]) -> str:
        """Return the text that `tokens` add. Decoding after the prompt gets the spacing right."""
        before, after = self.tokenizer.decode([self.text_ids, [*self.text_ids, *tokens]])
        diverges_at = next(
            (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None
        )
        added = after[len(before) if diverges_at is None else diverges_at :]
        spaced_already = self.text[-1:].isspace() and not before[-1:].isspace()
        return added.lstrip(" ") if spaced_already else added

    def record(self, hypothesis: Hypothesis) -> dict[str, Any]:
        added, max_new_tokens = (
            self.continuation(hypothesis.tokens),
            self.max_new_tokens if self.generates else 1,
        )
        return {
            "output": _one_line(self.text + added),
            "continuation": added,
            "score": hypothesis.score,
            "log_probability": hypothesis.log_probability,
            "finish_reason": hypothesis.finish_reason(max_new_tokens, self.tokenizer.vocabulary),
        }


def generate(
    run: RunContext, options: "LanguageModel.Options", texts: Sequence[str], window: int | None
) -> list[tuple[dict[str, Any], list[int]]]:
    """Return each text's record, and the ids of its prompt and best continuation.

    A prompt longer than the model's `window` counts as truncated, since its start is not read.
    """
    search = run.search
    assert search is not None
    prompts, scorer = [Prompt(run, options, text) for text in texts], run.scorer()
    examples = {n: {"target": prompt.ids} for n, prompt in enumerate(prompts) if prompt.generates}
    # Generated tokens take memory too, so a batch holds fewer short prompts than would fit.
    longest = max((len(prompt.ids) for prompt in prompts), default=1)
    max_new_tokens = max((prompts[n].max_new_tokens for n in examples), default=0)
    tokens = max(options.batch_tokens * longest // (longest + max_new_tokens), 1)

    def search_batch(numbers: list[int], batch: Batch) -> list[list[Hypothesis]]:
        rows = [prompts[n] for n in numbers]
        limits = torch.tensor([prompt.max_new_tokens for prompt in rows], device=run.device)
        state = Search.seed_rows(scorer.start(batch), [each.seed for each in rows], run.device)
        return search.search(scorer, state, batch["target"], batch["target.mask"], limits)

    found = map_batches(search_batch, examples, tokens, run.device)
    results = []
    for number, prompt in enumerate(prompts):
        hypotheses = found.get(number, [EMPTY])
        ranked = [prompt.record(each) for each in hypotheses]
        prompt.report_position_limit(len(hypotheses[0].tokens))
        truncated = prompt.generates and window is not None and len(prompt.text_ids) > window
        record = {"input": prompt.text, **ranked[0], "truncated": truncated, "hypotheses": ranked}
        results.append((record, prompt.ids + hypotheses[0].tokens))
    return results


def stream(run: RunContext, options: "LanguageModel.Options", text: str) -> Iterator[str]:
    """Yield the prompt, and then its continuation in pieces as they are generated."""
    assert run.search is not None
    prompt, scorer = Prompt(run, options, text), run.scorer()
    yield (shown := _one_line(text))
    if not prompt.generates:
        return
    ids = torch.tensor([prompt.ids], device=run.device)
    written: list[int] = []
    whole = shown
    state = Search.seed_rows(scorer.start({}), [prompt.seed], run.device)
    for token in run.search.stream(scorer, state, ids, prompt.max_new_tokens):
        written.append(token)
        whole = _one_line(text + prompt.continuation(written))
        complete = whole.rstrip("\N{REPLACEMENT CHARACTER}")  # a character may be incomplete
        if len(complete) > len(shown):
            yield complete[len(shown) :]
            shown = complete
    yield whole[len(shown) :]
    prompt.report_position_limit(len(written))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
