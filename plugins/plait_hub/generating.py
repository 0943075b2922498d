"""What the families that write text share."""

from typing import Any

from plait import Run
from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.converter import Converter

GENERATION = "generation_config.json"


class GeneratingConverter(Converter):
    """Adds the kind of search, and the width of a beam."""

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        asked = checkpoint.json(GENERATION) or checkpoint.config
        beams = asked.get("num_beams") or 1
        search = {"type": "beam", "size": beams} if beams > 1 else "greedy"
        return super().task(checkpoint) | {"search": "sample" if asked.get("do_sample") else search}

    def files(self, run: Run, config: Config) -> dict[str, Any]:
        search = run.search.options.dump() if run.search else {}
        asked = {key: value for key, value in config.items() if key.endswith("_token_id")}
        vocabulary = run.model.vocabularies["target"]
        if never := sorted(vocabulary.control - {vocabulary.eos}):
            asked["suppress_tokens"] = never
        if search.get("type") == "beam":
            asked["num_beams"] = search["size"]
        return {GENERATION: asked | {"do_sample": search.get("type") == "sample"}}
