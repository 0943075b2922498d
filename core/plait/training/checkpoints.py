"""Everything that resuming needs, in one file. The two newest are kept."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from plait.errors import PlaitError
from plait.files import remove
from plait.messages import notice
from plait.runs import weights
from plait.training.progress import Progress
from plait.training.updater import Updater, diverged

KEPT = 2


class Checkpoints:
    def __init__(self, folder: Path, updater: Updater) -> None:
        self.folder = folder
        self.updater = updater

    def save(self, progress: Progress) -> None:
        own = weights.weights_of(self.updater.model)
        if not all(tensor.isfinite().all() for tensor in own.values()):
            raise diverged(progress.step)
        tensors = {f"model/{name}": tensor for name, tensor in own.items()}
        tensors |= {f"carry/{path}": each for path, each in self.updater.carry.tensors.items()}
        optimizer = self.updater.optimizer.state_dict()
        plain: dict[str, Any] = {}
        for index, entries in optimizer["state"].items():
            for name, value in entries.items():
                (tensors if isinstance(value, Tensor) else plain)[f"optimizer/{index}/{name}"] = (
                    value
                )
        notes = {
            "progress": asdict(progress),
            "plain": plain,
            "groups": optimizer["param_groups"],
            "scaler": self.updater.scaler.state_dict(),
        }
        weights.write(self.folder / f"step-{progress.step:09d}.safetensors", tensors, notes)
        for old in self._files()[KEPT:]:
            remove(old)

    def restore(self) -> Progress:
        """Load the newest checkpoint that is whole. With none, training starts at step 0."""
        for file in self._files():
            try:
                tensors, notes = weights.read(file)
            except PlaitError:
                notice(f"{file} is damaged, so training goes back to what was saved before it.")
                file.replace(file.with_suffix(".damaged"))
                continue
            model: dict[str, Tensor] = {}
            state: dict[int, dict[str, Any]] = {}
            for key, value in (tensors | notes["plain"]).items():
                owner, name = key.split("/", 1)
                if owner == "model":
                    model[name] = value
                elif owner == "carry":
                    self.updater.carry.tensors[name] = value
                else:
                    index, name = name.split("/", 1)
                    state.setdefault(int(index), {})[name] = value
            weights.fill(self.updater.model, model, file)
            self.updater.optimizer.load_state_dict(
                {"state": state, "param_groups": notes["groups"]}
            )
            if notes["scaler"]:
                self.updater.scaler.load_state_dict(notes["scaler"])
            return Progress(**notes["progress"])
        return Progress()

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)
