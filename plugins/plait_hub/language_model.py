"""The base class of the converters for decoder-only language models."""

from functools import lru_cache
from typing import Any, ClassVar

from plait.interfaces import RunContext
from plait_hub import sentence_transformers, tokenizer_config
from plait_hub.checkpoint import Checkpoint, Config, UnsupportedHead
from plait_hub.converter import GenerativeConverter
from plait_hub.mappings import FlatOptions


class LanguageModelConverter(GenerativeConverter):
    """A converter for a decoder with no encoder. It also handles how a prompt starts."""

    context_length: ClassVar[tuple[str, int] | None] = None
    """The key of config.json that holds the context length, and its default."""

    def read_config(self, checkpoint: Checkpoint) -> Config:
        config = super().read_config(checkpoint)
        if config.get("eos_token_id", self.controls["eos"][1]) is None:
            named = tokenizer_config.read(checkpoint).get("eos_token")
            config["eos_token_id"] = named.get("content") if isinstance(named, dict) else named
        return config

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        sections, config = super().task(checkpoint), self.read_config(checkpoint)
        ids = self.special_tokens(checkpoint)
        sections["task"] |= {
            "context": "running" if ids["bos"] == ids["eos"] else "sentence",
            "begin_prompts": bool(_added_to_prompt(checkpoint)[0]),
        }
        if self.context_length:
            sections["task"]["length"] = config.get(*self.context_length)
        return sections | {"objectives": ["next_token"]}  # This holds for any task.

    def tokenizers(self, checkpoint: Checkpoint) -> dict[str, Any]:
        named = super().tokenizers(checkpoint)["tokenizer"]
        return {"tokenizer": named | self.special_tokens(checkpoint)}

    def special_tokens(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Return the pad, bos and eos tokens. The end token stands in for one that is missing."""
        config = self.read_config(checkpoint)
        ids, pad = self.vocabulary(config), config.get("pad_token_id")
        # The tokenizer decides what a prompt starts with, even if config.json names another token.
        starts = [*_added_to_prompt(checkpoint)[0], ids["bos"], ids["eos"]]
        bos = next((each for each in starts if each is not None), None)
        if type(pad) is not int or pad < 0 or (pad != ids["eos"] and pad == _unknown(checkpoint)):
            pad = ids["eos"]
        return {"pad": pad, "bos": bos, "eos": ids["eos"]}

    def check(self, checkpoint: Checkpoint, run: RunContext) -> None:
        super().check(checkpoint, run)
        if run.task.name not in self.heads:
            return
        headless = list(self.heads[run.task.name].architectures[1:2])
        before, after = _added_to_prompt(checkpoint)
        if checkpoint.config.get("architectures") == headless and checkpoint.find(
            sentence_transformers.MODULES
        ):
            problem = (
                f"its {sentence_transformers.MODULES} makes it a sentence-transformers model, "
                "which Plait supports only for BERT and its relatives."
            )
        elif after:
            problem = (
                "its tokenizer ends each prompt with a special token (`add_eos_token`, or the "
                "`post_processor` of tokenizer.json), which Plait does not."
            )
        elif len(before) > 1:
            problem = (
                "the `post_processor` of its tokenizer.json starts each prompt with several "
                "special tokens, and Plait adds at most one."
            )
        elif self.cleans_up_spaces(checkpoint):
            problem = "Plait does not support `clean_up_tokenization_spaces` in a language model."
        else:
            return
        raise UnsupportedHead(checkpoint, problem)

    def config(self, run: RunContext, places: FlatOptions) -> Config:
        config, task = super().config(run, places), run.task.options.dump()
        running = task["context"] == "running"
        if running:  # The end token also starts the next line.
            config["bos_token_id"] = config["eos_token_id"]
        if self.context_length:
            config.setdefault(self.context_length[0], task["length"] or (64 if running else 256))
        return config


@lru_cache(maxsize=1)  # Parsing a large tokenizer.json takes a while.
def _added_to_prompt(checkpoint: Checkpoint) -> tuple[list[int | None], bool]:
    """Return the ids that the tokenizer puts before a prompt, and whether it puts any after it.

    None stands for the start token.
    """
    if not checkpoint.find_alternative("tokenizer.json"):
        config = tokenizer_config.read(checkpoint)
        return [None] * bool(config.get("add_bos_token")), bool(config.get("add_eos_token"))
    stem, family = tokenizer_config.class_stem(checkpoint), checkpoint.config["model_type"]
    if (stem or family) in ("GPTNeoX", "mamba2"):  # That class discards the file's post-processor.
        return [], False
    processor = tokenizer_config.post_processor(checkpoint)
    if "single" not in processor:  # It is BERT's or RoBERTa's post-processor, or there is none.
        return [None] * bool(processor), bool(processor)
    before: list[int | None] = []
    for item in processor["single"]:
        if not {"Sequence", "seq"}.isdisjoint(item):
            break
        token = item.get("SpecialToken", {}).get("id")
        before += processor.get("special_tokens", {}).get(token, {}).get("ids", [None])
    return before, {"Sequence", "seq"}.isdisjoint(processor["single"][-1])


@lru_cache(maxsize=1)
def _unknown(checkpoint: Checkpoint) -> Any:
    """Return the id of the unknown token, which many Llama models also use for padding."""
    if not checkpoint.find_alternative("tokenizer.json"):
        return None
    model = checkpoint.fields("tokenizer.json").get("model", {})
    vocab = model.get("vocab")
    return vocab.get(model.get("unk_token")) if isinstance(vocab, dict) else model.get("unk_id")
