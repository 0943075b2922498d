"""From a clean folder to a trained run with a new part, each command in a process of its own."""

import os
import shlex
import subprocess
import sys

BRIEF = ["train.steps=2", "data.train.limit=200", "data.valid.limit=4", "data.test.limit=4"]


def test_new_install_check_train(cli, tmp_path):
    site = tmp_path / "site"

    def run(module, *arguments):
        done = subprocess.run(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    install, check, train = map(
        shlex.split, run("plait", "plugin", "new", "my-plugin").splitlines()[1:]
    )
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    run("pip", "install", *offline, "--target", site, install[-1])
    assert "Requires-Dist" not in (site / "my_plugin-0.1.0.dist-info/METADATA").read_text()
    assert "Parts: 1 passed, 0 failed" in run(*check)
    assert "test: 4 examples" in run(*train, *BRIEF)
    assert "type: my_plugin" in (tmp_path / "runs/my_plugin/recipe.yaml").read_text()

    without = cli("predict", tmp_path / "runs/my_plugin", "A dog.")  # this process lacks the plugin
    assert without.exit_code == 2
    assert "my-plugin 0.1.0" in without.stderr
