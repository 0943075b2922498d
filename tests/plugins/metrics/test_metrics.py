import json
import subprocess
import sys

import pytest
import sacrebleu

import plait
from plait_metrics import Bleu, Chrf

ENGLISH = (
    ["The cat sat on the mat .", "", "A dog,  running fast!"],
    ["The cat sat on a mat.", "Nothing at all.", "A dog, running very fast! "],
)
CHINESE = (["我今天很爱你。", "他有两本书"], ["我今天爱你。", "他有三本书。"])


def score(part, texts, language=None):
    metric = part(part.Options(), language)
    return metric.score(metric.statistics(*texts).sum(0)), metric.signature()


@pytest.mark.parametrize(("ours", "theirs"), [(Bleu, sacrebleu.BLEU), (Chrf, sacrebleu.CHRF)])
def test_scores_equal_sacrebleus(ours, theirs):
    peer = theirs()
    expected = peer.corpus_score(ENGLISH[0], [ENGLISH[1]]).score
    assert score(ours, ENGLISH) == (pytest.approx(expected), str(peer.get_signature()))


@pytest.mark.parametrize(
    "code", ["zh", "ZH", "zh-CN", "zh_TW", "zho_Hans", "cmn", "Chinese", None, "en"]
)
def test_chinese_is_scored_with_the_zh_tokenizer(code):
    expected = sacrebleu.corpus_bleu(CHINESE[0], [CHINESE[1]], tokenize="zh").score
    value, signature = score(Bleu, CHINESE, code)
    assert value == pytest.approx(expected) and "tok:zh" in signature


def test_unequal_lengths_are_refused():
    with pytest.raises(plait.PlaitError, match=r"1 predictions .* 3 references"):
        score(Bleu, (["a b c d"], ["a b c d"] * 3))


def test_validation_evaluate_and_the_sacrebleu_command_give_one_number(
    recipe, corpus, cli, tmp_path
):
    plait.train(
        recipe.override({"train.steps": 100, "train.validate_every": 100, "model.dim": 32}),
        tmp_path,
    )
    validation = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    evaluation = json.loads(cli("evaluate", tmp_path, "--split", "valid", "--json").stdout)
    outputs = cli("predict", tmp_path, "--input", corpus / "valid.de").stdout
    command = [sys.executable, "-m", "sacrebleu", corpus / "valid.en", "-w", "6"]
    peer = json.loads(subprocess.check_output(command, input=outputs, text=True))
    assert 0 < validation["bleu"] == evaluation["bleu"] < 100
    assert evaluation["bleu"] == pytest.approx(peer["score"], abs=1e-5)
    assert evaluation["signatures"]["bleu"] == peer["signature"]


@pytest.mark.parametrize("text", ["私は猫が好きです。", "ฉันชอบแมวมาก"])
def test_other_scripts_without_spaces_are_scored_by_character(text):
    value, signature = score(Bleu, ([text], [text]))
    assert value == pytest.approx(100) and "tok:char" in signature
