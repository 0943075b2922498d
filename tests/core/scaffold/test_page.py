"""Does all that docs/plugins.md tells a reader to do, in order, with training cut short."""

import ast
import importlib
import json
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import plait
from plait.interfaces import Mixer
from plait.registry import plugins
from plait.testing.runner import PLANS

PAGE = (Path(__file__).parents[3] / "docs/plugins.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, flags=re.DOTALL | re.MULTILINE)
BRIEF = [
    *("train.steps=2", "data.train.limit=60", "data.valid.limit=2", "data.test.limit=2"),
    *("model.dim=16", "task.output_ratio=0", "task.output_extra=4"),
    *("tokenizer=word", "train.optimizer=sgd", "precision=float32"),
]


class Reader:
    def __init__(self, cli, registry):
        self.cli, self.registry, self.installed, self.output = cli, registry, None, ""

    def follow(self, language, text):
        first, _, body = text.partition("\n")
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                self.type(line)
        elif language == "text":
            assert re.search(".*".join(map(re.escape, text.split("..."))), self.output), self.output
        elif language == "diff":
            file = Path(first.removeprefix("# "))
            old, new = (line[1:] for line in body.splitlines())
            assert old in file.read_text(encoding="utf-8")
            file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        elif first.startswith("# "):
            (file := Path(first.removeprefix("# "))).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(body, encoding="utf-8")
        else:
            exec(compile(text, "cell", "exec"), {"__name__": "notebook"})

    def type(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "cp":
            shutil.copy(*arguments)
            return
        if program == "pip":  # test_package.py installs for real
            assert arguments[:2] == ["install", "-e"]
            self.installed = Path(arguments[2]).absolute()
            sys.path.insert(0, str(self.installed / "src"))
            return
        if arguments[0] == "train":
            arguments += BRIEF
        self.reload()
        installed = list(self.registry.plugins)
        result = self.cli(*arguments)
        self.registry.__init__()  # a process forgets its `--plugin` files when it ends
        for plugin in installed:
            self.registry.add(plugin)
        self.output = result.stdout
        assert result.exit_code == ("# exits with 1" in line), (line, result.output)

    def reload(self):
        """As a new process would find the editable package."""
        if self.installed:
            project = tomllib.loads((self.installed / "pyproject.toml").read_text())["project"]
            [package] = project["entry-points"]["plait"].values()
            self.forget()
            offers = plugins._call_hooks(importlib.import_module(package))
            plugin = plugins.Plugin(project["name"], project["version"], *offers)
            self.registry.plugins = [p for p in self.registry.plugins if p.owner != plugin.owner]
            self.registry.add(plugin)

    def forget(self):
        importlib.invalidate_caches()
        for name in [name for name in sys.modules if name.startswith("plait_qrnn")]:
            del sys.modules[name]


def test_the_plugin_tutorial_works(cli, registry, tmp_path, monkeypatch):
    train, reader = plait.train, Reader(cli, registry)
    monkeypatch.setattr(plait, "train", lambda recipe, out: train(recipe.override(BRIEF), out))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    try:
        for language, text in BLOCKS:
            reader.follow(language, text)
    finally:
        reader.forget()

    hybrid = cli("inspect", "runs/qrnn", "--plugin", "qrnn.py", "--json").stdout
    assert re.findall(r"QrnnMixer|SelfAttention", hybrid)[-4:] == ["SelfAttention", "QrnnMixer"] * 2
    assert "l1.loss" in (tmp_path / "runs/sparse/metrics.jsonl").read_text()
    assert "norm_type: scale" in (tmp_path / "runs/scale/recipe.yaml").read_text()
    for name in ("qrnn", "sparse", "distance", "logarithmic", "coverage"):
        run = tmp_path / "runs" / name
        assert f"type: {name}" in (run / "recipe.yaml").read_text()
        assert "type: beam" in (run / "recipe.yaml").read_text()
        assert json.loads((run / "scores.json").read_text())["test"]["examples"] == 2
    assert (tmp_path / "runs/diary/diary.txt").read_text().splitlines()[-1].startswith("step 2: ")


@pytest.mark.parametrize("code", [text for language, text in BLOCKS if language == "python"])
def test_examples_import_only_public_names(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "plait":
            assert node.module in ("plait", "plait.interfaces", "plait.nn", "plait.testing")
            public = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(public)


@pytest.mark.parametrize(("file", "lines"), [("distance.py", 25), ("qrnn.py", 35)])
def test_a_new_part_is_one_short_file(file, lines):
    [code] = [text for kind, text in BLOCKS if kind == "python" and text.startswith(f"# {file}")]
    assert len(code.splitlines()) < lines


def test_the_table_lists_every_check(registry):
    parts = [next(iter(registry.parts(kind).values())) for kind in PLANS]
    parts.append(type("BothWays", (Mixer,), {"bidirectional": True}, name="both_ways"))
    plans = [checks for part in parts for _, checks in PLANS[part.kind](part.Options())]
    listed = re.findall(r"^\| `(\w+)` \|", PAGE, flags=re.MULTILINE)
    assert set(listed) == {"build"} | {check.name for checks in plans for check in checks}
