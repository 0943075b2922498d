"""Reads and writes the configuration files of the sentence-transformers library."""

import re
from typing import Any

from torch import Tensor

from plait import PlaitError, notice
from plait_hub.checkpoint import (
    Checkpoint,
    Config,
    Fields,
    UnsupportedHead,
    corrupted_error,
    names,
    unsupported,
    unsupported_message,
)

MODULES = "modules.json"
SETTINGS = "sentence_bert_config.json"
OLDER_SETTINGS = [
    f"sentence_{name}_config.json" for name in ("roberta", "distilbert", "xlm-roberta")
]
MODEL = "config_sentence_transformers.json"
LABELS = "labels.json"
"""Plait writes this for a classifier, whose output layer is a last module of the kind Dense."""
POOLINGS = {
    "first": ("cls", "cls_token"),
    "mean": ("mean", "mean_tokens"),
    "max": ("max", "max_tokens"),
    "last": ("lasttoken", "lasttoken"),
}
"""For each pooling: its `pooling_mode`, and the suffix of its `pooling_mode_*` flag."""
E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?/?$")
"""The names of the E5 models (Wang et al. 2022), which need prompts that their files leave out."""
OTHER_FLAGS = ("mean_sqrt_len_tokens", "weightedmean_tokens")
ACTIVATIONS = {
    True: "torch.nn.modules.activation.Sigmoid",
    False: "torch.nn.modules.linear.Identity",
}

MODEL_FIELDS = Fields(
    names(
        """prompts default_prompt_name truncate_dim activation_fn model_type __version__
        similarity_fn_name keep_in_fp32_modules"""
    )
)
POOLING_FIELDS = Fields(
    names("pooling_mode include_prompt embedding_dimension word_embedding_dimension")
    | {f"pooling_mode_{flag}" for flag in (*OTHER_FLAGS, *(flag for _, flag in POOLINGS.values()))}
)
NORMALIZE_FIELDS = Fields(
    (), dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
)
OVERRIDE_FIELDS = """model_args model_kwargs tokenizer_args processor_kwargs config_args
    config_kwargs processing_kwargs tokenizer_name_or_path query_expansion"""
"""Fields of sentence_bert_config.json that override the other files or the call to the model."""


def read(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Return the recipe's `task`, or None if the checkpoint lacks these files."""
    modules = _modules(checkpoint)
    if not modules:
        return None
    if output_folder(checkpoint) is None:
        return {"type": "embed", **_read_embedder(checkpoint, modules)}
    embedder, stored = _read_embedder(checkpoint, modules[:-1]), checkpoint.fields(LABELS)
    pooling = embedder["pooling"]
    decision = {key: each for key, each in stored.items() if key in ("threshold", "at_least_one")}
    return {
        "type": "classify",
        "labels": [*stored["id2label"].values()],
        "pooling": {"type": "normalized", "of": pooling} if embedder["normalize"] else pooling,
        "max_length": embedder["max_length"],
        "multi_label": bool(decision),
        **decision,
    }


def output_folder(checkpoint: Checkpoint) -> str | None:
    """Return the folder of the output layer, if `output_layer` wrote this checkpoint."""
    if not checkpoint.find_alternative(MODULES):
        return None
    [(kind, folder)] = _modules(checkpoint)[-1:] or [("", "")]
    if kind != "Dense" or not checkpoint.find_alternative(LABELS):
        return None
    function = checkpoint.fields(f"{folder}/config.json").get("activation_function")
    named = isinstance(checkpoint.fields(LABELS).get("id2label"), dict)
    return folder if named and function == ACTIVATIONS[False] else None


def read_output_layer(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Return the weights that `output_layer` wrote, if any, under the model's names."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if (folder := output_folder(checkpoint)) is None:
        return {}
    file = checkpoint.need(f"{folder}/model.safetensors")
    try:
        tensors = load_file(file)
    except SafetensorError as error:
        raise corrupted_error(file, error) from error
    return {name.replace("linear.", "heads.labels."): each for name, each in tensors.items()}


def _read_embedder(checkpoint: Checkpoint, modules: list[tuple[str, str]]) -> dict[str, Any]:
    """Return the options of the `embed` task that these modules amount to."""
    kinds = [kind for kind, _ in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        others = [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]
        raise UnsupportedHead(
            checkpoint,
            f"{MODULES} lists {', '.join(others or kinds)}, and Plait supports only a Transformer, "
            "a Pooling and an optional Normalize, in that order.",
        )
    folders = dict(modules)
    if "Normalize" in folders:  # Only recent versions save a file for it.
        file = f"{folders['Normalize']}/config.json"
        if checkpoint.find_alternative(file):
            _fields(checkpoint, file, NORMALIZE_FIELDS)
    checkpoint.need(file := f"{folders['Pooling']}/config.json")
    pooling, model = _fields(checkpoint, file, POOLING_FIELDS), _fields(checkpoint, MODEL)
    return {
        "pooling": _pooling(checkpoint, pooling),
        "include_prompt": pooling.get("include_prompt", True),
        "normalize": "Normalize" in folders,
        "max_length": _max_length(checkpoint, "feature-extraction"),
        "prompt": _prompt(checkpoint, model),
        **_retrieval_prompts(checkpoint, model),
        "truncate_dim": model.get("truncate_dim"),
    }


def read_cross_encoder(checkpoint: Checkpoint, regression: bool) -> dict[str, Any]:
    """Return the options of the `classify` task that a CrossEncoder checkpoint sets."""
    config, options = checkpoint.config, {}
    own = config.get("sentence_transformers") or {}
    name = own.get("activation_fn") or config.get("sbert_ce_default_activation_function")
    # Other classifiers seldom have this file, so offline the cache need not know of it.
    find = checkpoint.find if regression and not name else checkpoint.find_alternative
    if find(MODULES):
        if others := [kind for kind, _ in _modules(checkpoint) if kind != "Transformer"]:
            raise UnsupportedHead(
                checkpoint, f"{MODULES} lists {', '.join(others)} after a classifier."
            )
        model = _fields(checkpoint, MODEL)
        if _prompt(checkpoint, model):
            raise UnsupportedHead(
                checkpoint, f"{MODEL} sets `default_prompt_name`, and `classify` has no prompt."
            )
        name = model.get("activation_fn") or name
        options["max_length"] = _max_length(checkpoint, "sequence-classification")
    function = str(name or "Identity").rpartition(".")[2]
    sigmoid = regression or config.get("problem_type") == "multi_label_classification"
    supported = ("Identity", "Sigmoid" if sigmoid else "Softmax")
    if function not in supported:
        problem = unsupported("activation_fn", name, " or ".join(supported))
        raise UnsupportedHead(
            checkpoint, unsupported_message("sentence-transformers configuration", [problem])
        )
    return {**options, "sigmoid": regression and function == "Sigmoid"}


def activation(sigmoid: bool) -> Config:
    """Return the `sentence_transformers` field of config.json for a regression model."""
    return {"activation_fn": ACTIVATIONS[sigmoid]}


def _modules(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Return the class name and folder of each module that runs at inference time."""
    try:
        listed = [(each["type"], each["path"]) for each in checkpoint.json(MODULES) or ()]
        modules = [
            (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path)
            for kind, path in listed
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise corrupted_error(checkpoint.need(MODULES), error) from error
    if path := dict(modules).get("Transformer"):
        raise UnsupportedHead(checkpoint, f"{MODULES} has its Transformer in the folder {path}.")
    return [(kind, path) for kind, path in modules if kind != "Dropout"]


def _fields(checkpoint: Checkpoint, file: str, fields: Fields = MODEL_FIELDS) -> Config:
    content = checkpoint.fields(file)
    if problems := fields.check(checkpoint, file, content):
        raise UnsupportedHead(checkpoint, unsupported_message(file, problems))
    return content


def _pooling(checkpoint: Checkpoint, config: Config) -> str:
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or flags or "mean"
    mode = (modes if isinstance(modes, str) else " and ".join(modes)).replace("pooling_mode_", "")
    for ours, theirs in POOLINGS.items():
        if mode in theirs:
            return ours
    raise UnsupportedHead(
        checkpoint,
        f"its pooling mode is {mode}, and Plait supports only one of "
        f"{', '.join(theirs for theirs, _ in POOLINGS.values())}.",
    )


def _max_length(checkpoint: Checkpoint, task: str) -> int | None:
    """Validate sentence_bert_config.json, and return its `max_seq_length`."""
    embeds = task == "feature-extraction"
    output = {
        "method": "forward",
        "method_output_name": "last_hidden_state" if embeds else "logits",
    }
    fields = Fields(
        # The last two lengths apply only to callers who ask for a query or a document.
        names("max_seq_length do_lower_case unpad_inputs backend query_length document_length"),
        {
            "transformer_task": task,
            "modality_config": {"text": output},
            "module_output_name": "token_embeddings" if embeds else "scores",
            **dict.fromkeys(OVERRIDE_FIELDS.split()),
        },
    )
    file = next(filter(checkpoint.find, (SETTINGS, *OLDER_SETTINGS)), SETTINGS)
    settings = _fields(checkpoint, file, fields)
    if file != SETTINGS and settings.get("do_lower_case"):
        raise UnsupportedHead(checkpoint, f"{file} sets `do_lower_case`. Rename it {SETTINGS}.")
    return settings.get("max_seq_length")


def _prompt(checkpoint: Checkpoint, model: Config) -> str:
    name, prompts = model.get("default_prompt_name"), model.get("prompts") or {}
    if name is not None and name not in (*prompts, "query", "document"):
        raise UnsupportedHead(checkpoint, f"`default_prompt_name` in {MODEL} names no prompt.")
    return prompts.get(name) or ""


def _retrieval_prompts(checkpoint: Checkpoint, model: Config) -> dict[str, str]:
    """Return the prompts of queries and documents, if the checkpoint has either."""
    prompts = model.get("prompts") or {}
    query = prompts.get("query")
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), None)
    if not (query or document) and E5.search(checkpoint.name.partition("@")[0]):
        query, document = "query: ", "passage: "
    if not (query or document):
        return {}
    return {"query_prompt": query or "", "document_prompt": document or ""}


def files(options: dict[str, Any], width: int, limit: int | None) -> dict[str, Any]:
    """Return the JSON files, by name, that correspond to these options of the `embed` task."""
    pooling = options["pooling"] or {}
    name = pooling.get("type")
    if name not in POOLINGS or pooling.get("dense"):
        raise PlaitError(
            f"sentence-transformers has no such `task.pooling`. Use one of {', '.join(POOLINGS)}, "
            "with no `dense`."
        )
    kinds = ["Transformer", "Pooling", *["Normalize"] * options["normalize"]]
    modules = [
        {
            "idx": number,
            "name": str(number),
            "path": f"{number}_{kind}" if number else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(kinds)
    ]
    flags = {f"pooling_mode_{flag}": ours == name for ours, (_, flag) in POOLINGS.items()}
    length = min(filter(None, [options["max_length"], limit]), default=None)
    model: Config = {"truncate_dim": options["truncate_dim"]} if options["truncate_dim"] else {}
    prompts = {"default": options["prompt"]} if options["prompt"] else {}
    model |= {"default_prompt_name": "default"} if prompts else {}
    for role in ("query", "document"):  # `encode_query` and `encode_document` read these
        own = options[f"{role}_prompt"]
        if prompt := options["prompt"] if own is None else own:
            prompts[role] = prompt
    if prompts:
        model["prompts"] = prompts
        flags["include_prompt"] = options["include_prompt"]
    return {
        MODULES: modules,
        MODEL: model,
        "1_Pooling/config.json": {"word_embedding_dimension": width, **flags},
        SETTINGS: {"max_seq_length": length, "do_lower_case": False},
    }


def output_layer(written: Config, weights: dict[str, Tensor], task: Any) -> dict[str, Any]:
    """Return the files that add a classifier's layer to the modules, so `encode` gives logits."""
    from safetensors.torch import save

    number = len(written[MODULES])
    folder, (outputs, inputs) = f"{number}_Dense", weights["weight"].shape
    kind = "sentence_transformers.models.Dense"
    module = {"idx": number, "name": str(number), "path": folder, "type": kind}
    layer = {"in_features": inputs, "out_features": outputs, "bias": True}
    tensors = {f"linear.{name}": each.detach().cpu().contiguous() for name, each in weights.items()}
    labels = {"id2label": dict(enumerate(task.targets.names)), **task.targets.decision()}
    notice(
        "transformers has no classifier with this pooling, so this is a sentence-transformers "
        f"model. Its `encode` gives the logits of the labels in {LABELS}. For a transformers "
        "classifier, train with the family's pooling, such as BERT's `{type: first, dense: tanh}`."
    )
    return {
        MODULES: [*written[MODULES], module],
        f"{folder}/config.json": layer | {"activation_function": ACTIVATIONS[False]},
        f"{folder}/model.safetensors": save(tensors, {"format": "pt"}),
        LABELS: labels,
    }
