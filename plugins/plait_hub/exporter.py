"""`plait export --to hf`."""

import json
from pathlib import Path

import torch
from torch import Tensor

from plait import PlaitError, Run
from plait.interfaces import Exporter
from plait_hub import fitting, tokenizer_files
from plait_hub.checkpoint import CONFIG
from plait_hub.importer import own_tensors, summary
from plait_hub.links import Link, matches
from plait_hub.stored import SAFETENSORS


class HubExporter(Exporter, name="hf"):
    """A folder for the transformers library, with a configuration, weights and the tokenizer."""

    def write(self, run: Run, path: Path) -> None:
        from safetensors.torch import save

        if run.recipe.options.combine is not None:
            raise PlaitError(
                "a checkpoint holds one model, so it cannot express `combine`. Export with "
                "`--set combine=null`."
            )
        converter = fitting.family_of(run, tokenizer_files.model_type(run))
        head = converter.heads[run.task.name]
        config = converter.config(run, fitting.places_of(run))
        config["architectures"] = [converter.architecture(run)]
        files = {
            CONFIG: config,
            **converter.files(run, config),
            **tokenizer_files.files(run, config),
        }
        tensors = _tensors(run, converter.links(run.task.name, config))
        if not head.links:
            tensors = {name.removeprefix(converter.prefix): each for name, each in tensors.items()}
        files[SAFETENSORS] = save(tensors, {"format": "pt"})
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, bytes):
                content = json.dumps(content, ensure_ascii=False, indent=2).encode()
            (path / name).write_bytes(content)


def _tensors(run: Run, links: list[Link]) -> dict[str, Tensor]:
    ours = own_tensors(run.model)
    if homeless := [name for name in ours if not matches(links, name)]:
        raise PlaitError(
            f"transformers has no place for these weights: {summary(homeless)}. "
            "Train without the part or the objective that they belong to."
        )
    theirs: dict[str, Tensor] = {}
    for name, tensor in ours.items():
        link, key = matches(links, name)[0]
        unit = getattr(run.model.get_submodule(name.rpartition(".")[0]), "unit", 1)
        written = link.write(tensor.detach().cpu() * unit, theirs.get(key))
        theirs[key] = written.clone(memory_format=torch.contiguous_format)
    return theirs
