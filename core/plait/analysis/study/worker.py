"""Runs one job in a process of its own: what that process is sent, does and sends back.

Both messages are JSON files, so that the process may be on another machine, and may outlive the
command that started it. `python -m plait.analysis.study.worker FILE` runs a job.
"""

import json
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch

from plait import prepare
from plait.analysis.study.jobs import Diverged, Job
from plait.analysis.study.precision import agree_on_precision
from plait.config import layering
from plait.config.config import Config, Context
from plait.config.nodes import Node, Origin
from plait.errors import explain
from plait.files import write_text
from plait.interfaces import Resources
from plait.messages import log
from plait.ops.allocator import keep_few_kernels, reuse_freed_memory
from plait.registry import plugins
from plait.registry.catalog import registry
from plait.training.trainer import Interrupted

_IMPORTED_LATE = ("datasets.arrow_writer", "sacrebleu", "scipy.optimize", "torch._dynamo")
"""What a job would otherwise spend seconds importing. torch's optimizers import the last."""


@dataclass
class Outcome:
    """How a job ended, and the notices that it gave."""

    error: str | None = None
    diverged: bool = False
    notices: list[str] = field(default_factory=list)

    @staticmethod
    def file_for(request: Path) -> Path:
        return request.with_suffix(".outcome")

    @classmethod
    def read(cls, request: Path) -> "Outcome | None":
        try:
            return cls(**json.loads(cls.file_for(request).read_bytes()))
        except (OSError, ValueError, TypeError):  # its process was killed
            return None


def is_portable(job: Job) -> bool:
    """Return whether another process can import the job's parts. It cannot import a notebook's."""
    registered = {
        part
        for plugin in registry().plugins
        if plugin.version == "local" and not plugin.file
        for part in plugin.parts
        if part.kind != "executor"
    }
    options = job.recipe.options
    if registered and (options.init or options.features or options.combine):
        return False  # the runs that these name may use one
    return not any(each.part in registered for _, each in options.walk())


def write_request(job: Job, file: Path, log_file: Path, precision_file: Path | None) -> None:
    """Write all that `main` needs. `precision_file` is where jobs agree on a precision."""
    local = {plugin.owner: plugin.file for plugin in registry().plugins if plugin.file}
    request = {
        "job": vars(job) | {"recipe": dump_recipe(job.recipe), "resources": asdict(job.resources)},
        "directory": Path.cwd(),
        "path": sys.path,
        "plugins": {str(each): each.read_bytes().hex() for each in local.values() if each.exists()},
        "log": log_file,
        "precision_file": precision_file,
    }
    Outcome.file_for(file).unlink(missing_ok=True)
    write_text(file, json.dumps(request, default=str))


def dump_recipe(recipe: Config) -> dict[str, Any]:
    trained = {name: path for name, path in recipe.context.earlier.items() if isinstance(path, str)}
    return {"name": recipe.name, "sections": recipe.to_dict(), "earlier": trained}


def load_recipe(dumped: dict[str, Any]) -> Config:
    """Like a stored run's, the recipe is complete, so it inherits nothing more from `init`."""
    tree = Node.of(dumped["sections"], Origin(dumped["name"], str(Path.cwd())))
    return Config(layering.from_tree(tree), dumped["name"], Context(earlier=dumped["earlier"]))


def warm_up() -> None:
    """Do once, in a process that will be forked, what each job would otherwise do."""
    keep_few_kernels()
    registry()
    for name in _IMPORTED_LATE:
        import_module(name)


def main(file: Path, threads: int | None = None) -> None:
    """Run the job in `file`, and write its outcome. A job that is interrupted has none."""

    def stop(number: int, _: object) -> None:
        raise Interrupted(number)

    try:
        signal.signal(signal.SIGTERM, stop)  # while it trains, the trainer saves a checkpoint first
        request = json.loads(file.read_bytes())
        os.chdir(request["directory"])
        sys.path[:] = request["path"]
        _send_output_to(Path(request["log"]))
        reuse_freed_memory()
        keep_few_kernels()
        log.addHandler(logging.StreamHandler())
        log.addHandler(notices := BufferingHandler(sys.maxsize))
        error = _attempt(request, file, threads)
    except Interrupted as interrupt:
        sys.exit(interrupt.exit_code)
    if error:
        print(f"error: {error}", file=sys.stderr)
    outcome = Outcome(error, isinstance(error, Diverged), [n.getMessage() for n in notices.buffer])
    # This is not atomic, since a study that starts meanwhile would delete the partial file.
    Outcome.file_for(file).write_text(json.dumps(asdict(outcome)), encoding="utf-8")


def _attempt(request: dict[str, Any], file: Path, threads: int | None) -> str | None:
    try:
        for name, content in request["plugins"].items():
            registry().add(plugins.from_file(_plugin(Path(name), bytes.fromhex(content), file)))
        fields = request["job"]
        fields |= {key: fields[key] and Path(fields[key]) for key in ("path", "weights_from")}
        fields["recipe"] = load_recipe(fields["recipe"])
        job = Job(**fields | {"resources": Resources(**fields["resources"])})
        if request["precision_file"] and job.precision is None and job.needs_training():
            run = prepare.validate(job.recipe)
            job = replace(job, precision=agree_on_precision(run, Path(request["precision_file"])))
    except Exception as error:
        return explain(error)
    threads = threads or min(job.resources.threads, torch.get_num_threads())
    return job.attempt(threads, show_traceback=True)


def _plugin(original: Path, content: bytes, request: Path) -> Path:
    """Return the plugin's file, or a copy if this machine lacks it or it has been edited since."""
    with suppress(OSError):
        if original.read_bytes() == content:
            return original
    copy = request.with_suffix(".plugins") / original.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(content)
    return copy


def _send_output_to(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", line_buffering=True)  # type: ignore[union-attr]
            os.dup2(output.fileno(), stream.fileno())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
