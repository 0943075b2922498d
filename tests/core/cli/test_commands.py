import json
import subprocess
import sys

import pytest

import plait


def test_train_on_ones_own_files_with_only_data_changed(cli, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = {
        "train": {
            "type": "parallel",
            "source": f"{corpus}/valid.de",
            "target": f"{corpus}/valid.en",
        }
    }
    (tmp_path / "mine.yaml").write_text(f"extends: translate/transformer\ndata: {json.dumps(data)}")
    result = cli("train", "mine.yaml", "train.steps=2")
    assert result.exit_code == 0
    assert result.stdout.startswith("valid: ") and "tok:13a" in result.stdout
    for said in ("no validation split", "no test split", "tokens/s", "left", "runs/mine"):
        assert said in result.stderr
    assert "\x1b" not in result.stderr
    assert "has no test split. Score another (valid)" in cli("evaluate", "runs/mine").stderr


def test_a_terminal_gets_a_live_bar(recipe, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    plait.train(recipe, tmp_path)
    shown = capsys.readouterr()
    assert "100%" in shown.err and "tokens/s" in shown.err and not shown.out


def test_evaluate_prints_one_object(cli, trained):
    scores = json.loads(cli("evaluate", trained.folder, "--json").stdout)
    assert scores == trained.scores["test"]
    assert {"examples", "bleu", "chrf", "perplexity"} <= set(scores)


def test_predict_gives_a_line_for_each_input_from_anywhere(cli, trained, tmp_path):
    text = "eins zwei\r\n\r\nfünf drei"
    (tmp_path / "input.txt").write_bytes(text.encode("utf-16"))
    (tmp_path / "latin.txt").write_bytes(text.encode("latin-1"))
    results = [
        cli("predict", trained.folder, "eins zwei", "", "fünf drei"),
        cli("predict", trained.folder, stdin=text.encode("utf-8-sig")),
        cli("predict", trained.folder, "--input", tmp_path / "input.txt", "--set", "search=greedy"),
        cli("predict", trained.folder, "--input", tmp_path / "latin.txt", "--encoding", "latin-1"),
    ]
    assert [result.stdout for result in results] == ["two one\n\nthree five\n"] * 4


def test_predict_json_is_a_record_a_line(cli, trained):
    texts = ["eins zwei", "drei\u2028acht"]
    result = cli("predict", trained.folder, *texts, "--json", "--set", "search.n_best=2")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["input"] for record in records] == texts
    best, second = records[0]["hypotheses"]
    assert records[0]["output"] == best["output"] == "two one" and best["score"] > second["score"]


def test_list(cli):
    assert "gru" in json.loads(cli("list", "--json").stdout)["encoder"]
    assert list(json.loads(cli("list", "searches", "--json").stdout)) == ["search"]
    assert "translate/transformer" in cli("list", "recipes").stdout
    assert "data: multi30k" in cli("list", "recipes", "translate/transformer").stdout
    assert "integer ≥ 1" in cli("list", "search", "beam").stdout
    assert (
        json.loads(cli("list", "search", "beam", "--json").stdout)["options"]["size"]["default"]
        == 5
    )


def test_check_reads_no_corpus(cli):
    result = cli("check", "quickstart", "data={train: {type: tsv, path: absent.tsv}}", "--show")
    assert result.exit_code == 0 and "absent.tsv" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "quickstar"], "Did you mean 'quickstart'?"),
        (["check", "quickstart", "model.[bold]=1"], "no option '[bold]'"),
        (["list", "encodr"], "Did you mean 'encoder'?"),
        (["list", "encoder", "gur"], "Did you mean 'gru'?"),
        (["predict", "nowhere", "text"], "nowhere: no such folder"),
    ],
)
def test_a_mistake_exits_with_2_and_no_traceback_unless_asked(cli, arguments, message):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
    with pytest.raises(plait.PlaitError):
        cli(*arguments, "--debug")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "datasets"}),
        (["--version"], {"torch", "datasets"}),
        (["check", "translate/conv-gru"], {"datasets", "sacrebleu", "tokenizers", "torch._dynamo"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "plait", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout and "typer" in imported and not imported & unwanted
