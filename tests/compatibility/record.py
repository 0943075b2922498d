"""Records what every later release must keep: the names in the manual, and a run of each kind.

    PYTHONPATH=tests .venv/bin/python -m compatibility.record [--replace]

Run it for a release. It adds the manual's names to surface.txt, and writes saved/VERSION if that is
missing. --replace writes the runs again, and is only for a version that is not yet released.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

import plait
from compatibility import kinds, observing, surface
from plait.interfaces import Listener
from plait.registry.catalog import registry
from plait.run_folder import RunFolder
from plait_vectors import trainer


class Interruption(BaseException):
    pass


class Interrupt(Listener, name="interrupt"):
    def on_event(self, event, folder):
        if event.step == 6:
            raise Interruption


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--replace", action="store_true")
    replacing = parser.parse_args().replace

    changelog = (surface.ROOT / "CHANGELOG.md").read_text("utf-8")
    if gone := surface.removed_silently(surface.promised(), changelog):
        sys.exit(f"Restore these names, or give each an upgrade step in CHANGELOG.md: {gone}")
    surface.write(surface.promised() & surface.present() | surface.shown())
    print(f"{surface.FILE.name} lists the names that the manual shows.")

    home = observing.SAVED / plait.__version__
    if home.exists() and not replacing:
        print(f"The runs of {home.name} are saved already, and are left alone.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PLAIT_CACHE"] = f"{scratch}/cache"
        save_runs(made := Path(scratch, "saved").resolve())
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(made, home)
    print(f"The runs of {home.name} are saved.")


def save_runs(folder):
    torch.set_num_threads(1)
    # As from a wheel, whose code has a version and no hash.
    registry().plugins[:] = [replace(each, source=None) for each in registry().plugins]
    kinds.write_inputs(folder)
    recipes = folder / "recipes"
    for name in kinds.FINISHED:
        plait.train(recipes / f"{name}.yaml", folder / name)
    write_checkpoint(folder / "checkpoint")
    plait.load(folder / "checkpoint").save(folder / "imported")
    plait.load(folder / "fill", {"task": "embed"}).save(folder / "embed")

    expected = {"runs": {}, "interrupted": {}}
    for name in [*kinds.FINISHED, "checkpoint", "imported", "embed"]:
        run = plait.load(folder / name)
        expected["runs"][name] = observing.answers(
            run, kinds.INPUTS.get(run.task.name, kinds.TEXTS)
        )
    for name in kinds.INTERRUPTED:
        unbroken = plait.train(recipes / f"{name}.yaml", folder.parent / name)
        expected["interrupted"][name] = observing.history(unbroken.folder)
        interrupt(plait.Recipe.load(recipes / f"{name}.yaml"), folder / name)
    expected["study"] = observing.table(plait.ablate(recipes / "study.yaml", out=folder / "study"))

    rounded = json.loads(json.dumps(expected), parse_float=lambda text: float(f"{float(text):.6g}"))
    text = json.dumps(rounded, ensure_ascii=False, indent=1)
    (folder / observing.EXPECTED).write_text(text + "\n", "utf-8")
    make_portable(folder)


def write_checkpoint(folder):
    """A random BERT, as transformers saves one."""
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "one", "two", "three", "four", "five"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.4,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")


def interrupt(recipe, folder):
    save = trainer.HogwildLoop._save

    def save_and_stop(self):
        save(self)
        if self.epoch == 2:
            raise Interruption

    if recipe.options.train.part.name == "gradient":
        recipe = recipe.override({"train.listeners": [plait.register(Interrupt)]})
    with (
        mock.patch.object(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0),
        mock.patch.object(trainer.HogwildLoop, "_save", save_and_stop),
        suppress(Interruption),
    ):
        plait.train(recipe, folder)
    assert any(folder.glob("checkpoints/step-*"))


def make_portable(folder):
    for file in list(filter(Path.is_file, folder.rglob("*"))):
        if file.name in ("report.html", ".lock"):
            file.unlink()
            continue
        if file.name == "recipe.yaml":
            text = file.read_text("utf-8").replace(f"{folder}/recipes/..", str(folder))
            with RunFolder(file.parent).writing(file):
                text = text.replace(str(folder), os.path.relpath(folder, file.parent))
                file.write_text(text, "utf-8")
        assert bytes(folder.parent) not in file.read_bytes(), f"{file} names this machine's paths"


if __name__ == "__main__":
    main()
