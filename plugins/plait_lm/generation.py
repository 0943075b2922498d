"""Generates continuations of prompts and answers to conversations, in batches or as a stream."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from plait import PlaitError, notice
from plait.data import map_batches
from plait.errors import InputError
from plait.interfaces import Batch, ChatTemplate, Conversation, Hypothesis, RunContext, Search

if TYPE_CHECKING:
    from plait_lm.task import LanguageModel

EMPTY = Hypothesis([], 0.0, 0.0)
"""The continuation of an empty line."""
MAX_CHARACTERS_PER_TOKEN = 64
"""A prompt with more characters than this per token of the limit is refused at once."""


class PromptTooLong(InputError):
    """A prompt leaves the model no room to continue it."""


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
        self.text_ids = [] if too_long else self._encode(options)
        if too_long or len(self.text_ids) > max_length:
            raise PromptTooLong(
                f"the prompt {text[:30]!r}… exceeds the limit of {max_length:,} tokens. Shorten "
                "it, or raise `task.max_input_length`.",
                text,
            )
        self.ids = self._start(run, options) + self.text_ids
        self.max_new_tokens = self._new_tokens(options)
        if options.total_tokens is not None:
            self.max_new_tokens = options.total_tokens - len(self.ids)
            if self.max_new_tokens < 1 and self.generates:
                raise PromptTooLong(
                    f"the prompt {text[:30]!r}… has {len(self.ids)} tokens, and "
                    f"`task.total_tokens` is {options.total_tokens}. Shorten it, or set "
                    "`task.new_tokens`.",
                    text,
                )
        limit = run.model.decoder and run.model.decoder.limit
        if limit and len(self.ids) >= limit:
            raise PromptTooLong(
                f"the prompt {text[:30]!r}… takes {len(self.ids)} positions, which leaves none of "
                f"the model's {limit} for generation. Shorten it.",
                text,
            )
        self.capped_by_positions = bool(limit and len(self.ids) + self.max_new_tokens > limit)
        if limit:
            self.max_new_tokens = min(self.max_new_tokens, limit - len(self.ids))
        # Sampling is seeded by a prompt's tokens. Stored runs seed an empty one by its limit.
        self.seed = 0 if self.text_ids else self.max_new_tokens

    def _encode(self, options: "LanguageModel.Options") -> list[int]:
        return self.tokenizer.encode([self.text])[0]

    def _start(self, run: RunContext, options: "LanguageModel.Options") -> list[int]:
        if self.text_ids and not options.begin_prompts:
            return []
        if self.tokenizer.chat_template and run.model.decoder:  # The scorer leaves `bos` as it is.
            return run.task.frame(run, [])[0]
        return [self.tokenizer.vocabulary.bos]

    def _new_tokens(self, options: "LanguageModel.Options") -> int:
        return options.new_tokens

    def output(self, tokens: list[int]) -> str:
        """Return what is printed for these generated tokens."""
        return _one_line(self.text + (self.continuation(tokens) if tokens else ""))

    def report_limit(self, written: int) -> None:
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
            "output": self.output(hypothesis.tokens),
            "continuation": added,
            "score": hypothesis.score,
            "log_probability": hypothesis.log_probability,
            "finish_reason": hypothesis.finish_reason(max_new_tokens, self.tokenizer.vocabulary),
        }


class ChatPrompt(Prompt):
    """A conversation, as its chat template writes it. The output is the answer alone."""

    def __init__(
        self, run: RunContext, options: "LanguageModel.Options", conversation: Conversation
    ) -> None:
        self.run, self.messages = run, conversation.messages
        super().__init__(run, options, conversation.text)

    def _encode(self, options: "LanguageModel.Options") -> list[int]:
        return self.tokenizer.encode_chat(self.messages, options.chat_template)

    def _start(self, run: RunContext, options: "LanguageModel.Options") -> list[int]:
        """Add nothing, since a template writes the start token itself if the model needs one."""
        if not self.text_ids and self.generates:
            if self.tokenizer.chat_template is None:
                return [self.tokenizer.vocabulary.bos]
            raise PlaitError(
                "its chat template writes nothing for this conversation. Check its roles.",
                file=self.tokenizer.chat_template.file,
            )
        return []

    def _new_tokens(self, options: "LanguageModel.Options") -> int:
        return (
            options.new_tokens
            if "new_tokens" in options.model_fields_set
            else ChatTemplate.answer_tokens
        )

    def continuation(self, tokens: list[int]) -> str:
        return self.tokenizer.decode_answer(tokens)

    def output(self, tokens: list[int]) -> str:
        return self.continuation(tokens)

    def report_limit(self, written: int) -> None:
        super().report_limit(written)
        if self.generates and not self.capped_by_positions and written >= self.max_new_tokens:
            notice("An answer was cut off at the limit on length. Raise `task.new_tokens`.")


def generate(
    run: RunContext, options: "LanguageModel.Options", prompts: Sequence[Prompt], window: int | None
) -> list[tuple[dict[str, Any], list[int]]]:
    """Return each prompt's record, and its ids followed by those of its best continuation.

    A prompt longer than the model's `window` counts as truncated, since its start is not read.
    """
    search = run.search
    assert search is not None
    scorer = run.scorer()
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
        prompt.report_limit(len(hypotheses[0].tokens))
        truncated = prompt.generates and window is not None and len(prompt.text_ids) > window
        record = {"input": prompt.text, **ranked[0], "truncated": truncated, "hypotheses": ranked}
        results.append((record, prompt.ids + hypotheses[0].tokens))
    return results


def stream(run: RunContext, prompt: Prompt) -> Iterator[str]:
    """Yield a prompt's output in pieces, as they are generated."""
    assert run.search is not None
    scorer = run.scorer()
    yield (shown := prompt.output([]))
    if not prompt.generates:
        return
    ids = torch.tensor([prompt.ids], device=run.device)
    written: list[int] = []
    whole = shown
    state = Search.seed_rows(scorer.start({}), [prompt.seed], run.device)
    for token in run.search.stream(scorer, state, ids, prompt.max_new_tokens):
        written.append(token)
        whole = prompt.output(written)
        complete = whole.rstrip("\N{REPLACEMENT CHARACTER}")  # a character may be incomplete
        if len(complete) > len(shown):
            yield complete[len(shown) :]
            shown = complete
    yield whole[len(shown) :]
    prompt.report_limit(len(written))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
