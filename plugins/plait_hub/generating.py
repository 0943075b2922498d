"""What the families that write text share."""

from typing import Any

from plait import Run
from plait_hub import generation_config, tokenizer_config
from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.converter import Converter
from plait_hub.errors import UnsupportedHead
from plait_hub.fields import cannot_follow
from plait_hub.generation_config import GenerationConfig

TRANSLATION_TOKENS = 512
"""A translator's default cap, beyond twice the source. An answer can far outrun its instruction."""
CONTINUATION_TOKENS = 256
"""A language model's default cap, as in the text-generation pipeline of transformers."""


class GeneratingConverter(Converter):
    """Adds the search, the length cap and the end tokens."""

    @property
    def translates(self) -> bool:
        return "translate" in self.heads

    def generation(self, checkpoint: Checkpoint) -> GenerationConfig:
        return GenerationConfig(checkpoint, encoder_decoder=self.translates)

    def read_config(self, checkpoint: Checkpoint) -> Config:
        config, generation = super().read_config(checkpoint), self.generation(checkpoint)
        if generation.start is not None:
            config[self.controls["bos"][0]] = generation.start
        eos = config.get("eos_token_id", self.controls["eos"][1])
        if not isinstance(eos, int):
            eos = config["eos_token_id"] = next(iter(eos or generation.ends), None)
        stop = generation.ends if generation.ends not in ([], [eos]) else None
        return config | {"stop_token_ids": stop}

    def vocabulary(self, config: Config) -> dict[str, Any]:
        return super().vocabulary(config) | {"stop": config.get("stop_token_ids")}

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        task, generation = super().task(checkpoint)["task"], self.generation(checkpoint)
        cap = generation.new_tokens
        if not self.translates:
            task["new_tokens"] = CONTINUATION_TOKENS if cap is None else cap
            if generation.total_tokens is not None:
                task["total_tokens"] = generation.total_tokens
                del task["new_tokens"]
        elif cap is None:
            task["output_extra"] = TRANSLATION_TOKENS
        else:
            task |= {"output_ratio": 0, "output_extra": cap}
        if self.translates and self.cleans_up_spaces(checkpoint):
            task["clean_up_spaces"] = True
        return {"task": task, "search": generation.search}

    def cleans_up_spaces(self, checkpoint: Checkpoint) -> bool:
        """transformers ignores `clean_up_tokenization_spaces` for a BPE tokenizer.json."""
        if not tokenizer_config.read(checkpoint).get("clean_up_tokenization_spaces"):
            return False
        if not checkpoint.find_alternative("tokenizer.json"):
            return self.translates
        return bool(checkpoint.fields("tokenizer.json")["model"].get("type") != "BPE")

    def check(self, checkpoint: Checkpoint, run: Run) -> None:
        super().check(checkpoint, run)
        if run.task.name not in self.heads:
            return
        if (generation := self.generation(checkpoint)).problems:
            raise UnsupportedHead(
                checkpoint,
                f"{cannot_follow(generation.file, generation.problems)} To decode without that, "
                "remove it from a copy of the checkpoint.",
            )
        tokenizer = run.tokenizers["source"]
        generic = tokenizer_config.kind(checkpoint) in ("PreTrained", "TokenizersBackend")
        ended = tokenizer.frame([0]) == ([0, tokenizer.vocabulary.eos], [0, None])
        if self.translates and generic and not ended:
            raise UnsupportedHead(
                checkpoint,
                "the `post_processor` of its tokenizer.json does not just add the end token to a "
                "source, as Plait does.",
            )

    def files(self, run: Run, config: Config) -> dict[str, Any]:
        roles = ("pad_token_id", "bos_token_id", "decoder_start_token_id")
        ids = {key: config[key] for key in roles if key in config}
        return {generation_config.FILE: ids | generation_config.of_run(run) | self.cap(run)}

    def cap(self, run: Run) -> Config:
        """The run's length cap, as fields of generation_config.json."""
        options = run.task.options.dump()
        if options.get("total_tokens"):
            return {"max_length": options["total_tokens"]}
        if not self.translates:
            return {"max_new_tokens": max(options["new_tokens"], 1)}
        # transformers has one cap for all sources, so this is that of the longest one trained on.
        cap = int(options["output_ratio"] * options["max_length"]) + options["output_extra"]
        return {"max_new_tokens": max(cap, 1)}
