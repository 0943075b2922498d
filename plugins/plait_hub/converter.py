"""The kind of part that knows one family of the transformers library."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from plait.interfaces import Part, RunContext
from plait_hub import generation_config, tokenizer_config
from plait_hub.checkpoint import (
    CONFIG,
    Checkpoint,
    Config,
    Fields,
    NotCached,
    UnsupportedHead,
    cannot_follow,
    names,
    unsupported,
)
from plait_hub.generation_config import GenerationConfig
from plait_hub.mappings import Link, Places, Setting, flat, nested, spelt

FOLLOWED = names(
    """model_type architectures vocab_size id2label label2id num_labels _num_labels problem_type
    tokenizer_class sentence_transformers sbert_ce_default_activation_function"""
)
"""The fields of any family's config.json that code outside its table reads."""
HARMLESS = names(
    """_name_or_path name_or_path finetuning_task task_specific_params prefix dtype torch_dtype
    initializer_range gradient_checkpointing classifier_dropout chunk_size_feed_forward
    _attn_implementation_autoset attn_implementation return_dict output_past torchscript
    use_bfloat16 tf_legacy_loss sep_token_id eos_token_ids cross_attention_hidden_size"""
)
"""Provenance, initialisation, dropout and speed, and what only a pipeline's caller can ask for."""
FIXED = {
    "quantization_config": None,
    "per_layer_config": None,
    "pruned_heads": None,
    "transformers_weights": None,
    "tie_encoder_decoder": False,
    "add_cross_attention": False,
}


@dataclass(frozen=True)
class Head:
    """How a family serves one task.

    Attributes:
        architectures: the classes of transformers that do. The first is the one exported.
        links: the tensors that lie outside the body.
        options: the task's options, as those classes fix them.
        needs: options of `model`, without which Plait's head would differ from theirs.
    """

    architectures: Sequence[str]
    links: Sequence[Link] = ()
    options: Places = field(default_factory=dict)
    needs: Places = field(default_factory=dict)

    def unmet(self, model: dict[str, Any]) -> list[str]:
        places = flat(model)
        return [
            f"model.{place} is {spelt(places.get(place))}, not {spelt(value)}"
            for place, value in self.needs.items()
            if places.get(place) != value
        ]


class Converter(Part, kind="converter"):
    """Tables, read in both directions. Its name is the `model_type` in config.json."""

    always: ClassVar[Places]
    """The options of `model` that every checkpoint of the family has."""
    settings: ClassVar[Mapping[str, Setting]]
    """By key of config.json, the options of `model` that it decides."""
    aliases: ClassVar[Mapping[str, str]] = {}
    """Other keys that transformers accepts for those of `settings`."""
    fixed_fields: ClassVar[Mapping[str, Any]] = {}
    """The family's keys that Plait supports at one value only, and does not export."""
    known_fields: ClassVar[Collection[str]] = ()
    """The family's other keys that its code reads, or that cannot change the output."""
    controls: ClassVar[Mapping[str, tuple[str, int]]] = {}
    """For pad, bos or eos, the key that holds its id, and that key's default."""
    prefix: ClassVar[str] = ""
    """What the body's names begin with in a checkpoint that has a head."""
    body: ClassVar[Sequence[Link]]
    heads: ClassVar[Mapping[str, Head]]
    """By task. The first is that of a checkpoint which names no architecture."""
    constants: ClassVar[tuple[str, ...]] = ()
    """How the names end of stored tensors that the family itself never learns or reads."""
    tokenizer_model: ClassVar[str] = ""
    """The usual type of model in its tokenizer.json. It settles a tie in exporting."""

    @classmethod
    def known(cls) -> Iterator["Converter"]:
        for family in cls.__subclasses__():
            if family.name:
                yield family(family.Options())
            yield from family.known()

    def recipe(self, checkpoint: Checkpoint) -> dict[str, Any]:
        config = self.read_config(checkpoint)
        known = {*FOLLOWED, *HARMLESS, *generation_config.ALL}
        known |= {*self.settings, *self.aliases, *self.known_fields}
        problems = Fields(known, {**FIXED, **self.fixed_fields}).check(
            checkpoint, CONFIG, checkpoint.config
        )
        if problems := problems + self.unsupported(config):
            raise checkpoint.error(f"{cannot_follow(CONFIG, problems)} Choose another checkpoint.")
        try:
            task = self.task(checkpoint)
        except (UnsupportedHead, NotCached):  # `check` raises it, unless only the body is wanted
            task = {"task": next(iter(self.heads))}
        return {"model": self.model(config), **task, **self.tokenizers(checkpoint)}

    def check(self, checkpoint: Checkpoint, run: RunContext) -> None:
        """Refuse a checkpoint that Plait can build on, but cannot run as its library does."""
        self.task(checkpoint)

    def read_config(self, checkpoint: Checkpoint) -> Config:
        """config.json under the keys of `settings`, with what other files change in it."""
        config = checkpoint.config
        aliased = {key: config[alias] for alias, key in self.aliases.items() if alias in config}
        return self.completed(config | aliased)

    def completed(self, config: Config) -> Config:
        """`config` with any defaults that follow from its other keys."""
        return config

    def unsupported(self, config: Config) -> list[str]:
        """A clause for each value that the table has no meaning for."""
        return [
            unsupported(key, config[key], expected)
            for key, setting in self.settings.items()
            if config.get(key) is not None and (expected := setting.expects(config[key]))
        ]

    def model(self, config: Config) -> dict[str, Any]:
        """The recipe's `model`. An unsupported value counts as absent."""
        places = dict(self.always)
        for key, setting in self.settings.items():
            value = config.get(key)
            places |= setting.read(setting.default if setting.expects(value) else value)
        return nested(places)

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The recipe's `task`, and any other section that goes with it."""
        served = {name: task for task, head in self.heads.items() for name in head.architectures}
        architecture, *_ = checkpoint.config.get("architectures") or served
        if architecture not in served:
            raise UnsupportedHead(
                checkpoint,
                f"the architecture {architecture} is not supported. Those of {self.name} that "
                f"are: {', '.join(served)}.",
            )
        task = served[architecture]
        if self.heads[task].unmet(self.model(self.read_config(checkpoint))):
            task = next(iter(self.heads))  # the body is still worth having
        return {"task": {"type": task, **nested(self.heads[task].options)}}

    def tokenizers(self, checkpoint: Checkpoint) -> dict[str, Any]:
        # The tokenizer reads the folder, so each file that it may use is fetched here.
        older: tuple[str, ...] = ("special_tokens_map.json", "added_tokens.json")
        if "added_tokens_decoder" in tokenizer_config.read(checkpoint):
            older = ()
        if checkpoint.find_alternative("tokenizer.json"):
            for name in older:  # transformers saves these tokens in tokenizer.json too
                checkpoint.find_alternative(name)
        else:
            for name in older:
                checkpoint.find(name)
            if checkpoint.find_alternative("merges.txt"):
                checkpoint.need("vocab.json")
            elif not checkpoint.find("vocab.txt"):
                raise checkpoint.error(
                    "has no tokenizer.json, vocab.txt or merges.txt. Have transformers write the "
                    "first into a folder with the model: `AutoTokenizer.from_pretrained(NAME)"
                    ".save_pretrained(FOLDER)`."
                )
        named = {"type": "file", "path": str(checkpoint.folder)}
        return {"tokenizer": named | self.vocabulary(self.read_config(checkpoint))}

    def vocabulary(self, config: Config) -> dict[str, Any]:
        """The tokenizer's options that config.json decides."""
        ids = {role: config.get(key, default) for role, (key, default) in self.controls.items()}
        return ids | {"size": config.get("vocab_size")}

    def config(self, run: RunContext, places: Places) -> Config:
        """config.json for a run whose `model` has these options."""
        vocabulary = run.model.vocabularies["target"]
        ids = {f"{role}_token_id": getattr(vocabulary, role) for role in ("pad", "bos", "eos")}
        ids |= {key: getattr(vocabulary, role) for role, (key, _) in self.controls.items()}
        settings = {key: setting.write(places) for key, setting in self.settings.items()}
        size = run.model.vocabularies["source"].size
        return {"model_type": self.name, "vocab_size": size, **settings, **ids}

    def architecture(self, run: RunContext) -> str:
        """The class of transformers that a run is exported as."""
        return self.heads[run.task.name].architectures[0]

    def files(self, run: RunContext, config: Config) -> dict[str, Any]:
        """Any other JSON files to export, by name."""
        return {}

    def links(self, task: str, config: Config) -> list[Link]:
        """Every row for a task, under the names of a checkpoint that has a head."""
        head = self.heads[task].links if task in self.heads else ()
        return [*(link.within("", self.prefix) for link in self.body), *head]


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

    def check(self, checkpoint: Checkpoint, run: RunContext) -> None:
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

    def files(self, run: RunContext, config: Config) -> dict[str, Any]:
        roles = ("pad_token_id", "bos_token_id", "decoder_start_token_id")
        ids = {key: config[key] for key in roles if key in config}
        return {generation_config.FILE: ids | generation_config.of_run(run) | self.cap(run)}

    def cap(self, run: RunContext) -> Config:
        """The run's length cap, as fields of generation_config.json."""
        options = run.task.options.dump()
        if options.get("total_tokens"):
            return {"max_length": options["total_tokens"]}
        if not self.translates:
            return {"max_new_tokens": max(options["new_tokens"], 1)}
        # transformers has one cap for all sources, so this is that of the longest one trained on.
        cap = int(options["output_ratio"] * options["max_length"]) + options["output_extra"]
        return {"max_new_tokens": max(cap, 1)}
