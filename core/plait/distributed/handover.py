"""Copies a run from process 0 to the others, which need never see its folder."""

import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor

from plait.distributed.team import Team, as_tensor
from plait.ops.hardware import has_bf16
from plait.runs import loading, storing
from plait.runs.run import Run


def send(team: Team, run: Run, purpose: str) -> None:
    """As it now is, with whatever was swapped, frozen or changed by hand."""
    with tempfile.TemporaryDirectory() as scratch:
        storing.save(run, folder := Path(scratch, "run"))
        files = {
            file.relative_to(folder).as_posix(): as_tensor(file.read_bytes())
            for file in folder.rglob("*")
            if file.is_file()
        }
    model = run.model
    message = {
        "purpose": purpose,
        "device": run.device.type,
        "has_bf16": has_bf16(run.device),
        "training_type": run._placement.training_precision,
        "frozen": model.frozen,
        "learning": [name for name, each in model.named_parameters() if each.requires_grad],
        "folder": str(run.folder),
        "scores": run.scores,
    }
    team.tell(message, files)


def unpack(message: dict[str, Any], files: dict[str, Tensor], local_rank: int) -> Run:
    """What `send` sent, on this process's device."""
    device = f"cuda:{local_rank}" if message["device"] == "cuda" else message["device"]
    with tempfile.TemporaryDirectory() as scratch:
        while files:
            name, content = files.popitem()
            (file := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            content.numpy().tofile(file)
        run = loading.load(scratch, {"device": device})
    run.folder, run.scores = Path(message["folder"]), message["scores"]
    run.model.frozen, learning = message["frozen"], set(message["learning"])
    for name, parameter in run.model.named_parameters():
        parameter.requires_grad_(name in learning)
    return run
