"""`plait plugin check`."""

from pathlib import Path

import pytest

from plait.registry.plugins import Failure

SOURCE = """
from plait.interfaces import Encoder, Memory, Schedule, option

class Scaled(Encoder, name="scaled"):
    class Options(Encoder.Options):
        factor: float = option(..., "Multiplies the input.")

    def __init__(self, options, input_dim):
        super().__init__(options, input_dim)
        self.add_position()

    def forward(self, x, mask):
        return Memory(self.enter(x, mask)[0] * (1 / self.options.factor), mask)

class Flat(Schedule, name="flat"):
    def factor(self, step, total, improved):
        return 1.0
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, registry):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    Path("broken.py").write_text("\nimport no_such_library\n")
    Path("folder").mkdir()
    Path("folder/pyproject.toml").touch()
    registry.failures.append(Failure("bad-plugin", "ImportError: no kernel"))


def test_a_line_for_each_part_and_check(cli):
    result = cli("plugin", "check", "mine.py", "factor=2", "position=learned", "position.length=9")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert {"encoder scaled padding ok", "encoder scaled device ok"} <= set(lines)
    assert lines[-2].startswith("schedule flat not checked")
    assert lines[-1] == "Parts: 1 passed, 0 failed, 1 not checked."


def test_a_failure_exits_with_1_and_names_the_line(cli):
    result = cli("plugin", "check", "mine.py", "factor=0")
    assert result.exit_code == 1
    assert "ZeroDivisionError" in result.stdout and "mine.py:13)" in result.stdout
    assert "not run, since `shapes` failed" in result.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bag", "encoder bag  shapes      ok"),
        ("plait-nlp:bag", "encoder bag  shapes      ok"),
        ("plait_objectives", "next_token  skipped with an encoder alone, which it refuses: "),
        ("plait_metrics", "metric bleu  not checked"),
    ],
)
def test_what_a_name_may_be(cli, name, expected):
    result = cli("plugin", "check", name)
    assert result.exit_code == 0
    assert expected in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["aditive"], "Did you mean 'additive'?"),
        (["folder"], "pip install -e"),
        (["numpy"], "no entry point"),
        (["Bad_Plugin"], "ImportError: no kernel"),
        (["absent.py"], "no such Python file"),
        (["broken.py"], "broken.py:2: the plugin failed to load (ModuleNotFoundError"),
        (["mine.py"], "factor: is required"),
        (["mine.py", "facter=2"], "Did you mean 'factor'?"),
        (["mine.py", "factor=big"], "valid number"),
        (["mine.py", "factor"], "KEY=VALUE"),
        (["bag", "position=lerned"], "Did you mean 'learned'?"),
    ],
)
def test_a_mistake_exits_with_2(cli, arguments, message):
    result = cli("plugin", "check", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
