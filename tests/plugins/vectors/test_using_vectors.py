"""Neighbours and benchmark scores, against gensim's."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import plait
from plait import PlaitError
from plait.analysis.report.word_map import word_map
from plait.data.shipped import ShippedFile


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noisy vectors for an 8 × 8 grid of words, some in capitals too, and questions on them."""
    folder, rng = tmp_path_factory.mktemp("questions"), np.random.default_rng(0)
    stems, endings = rng.normal(size=(2, 8, 10))
    grid = {f"w{i}-{j}": stems[i] + endings[j] for i in range(8) for j in range(8)}
    grid = {word.upper(): grid[word] for word in list(grid)[::9]} | grid
    noisy = {word: (each + 0.6 * rng.normal(size=10)).astype("f4") for word, each in grid.items()}
    rows = [f"{word} {' '.join(map(str, each))}" for word, each in noisy.items()]
    (folder / "vectors.txt").write_text("\n".join([f"{len(rows)} 10", *rows]) + "\n")
    lines = []
    for section in ("capitals", "gram1-plural"):
        lines.append(f": {section}")
        for _ in range(100):
            (a, b), (x, y) = rng.permutation(8)[:2], rng.permutation(9)[:2]
            lines.append(f"W{a}-{x} w{a}-{y} w{b}-{x} w{b}-{y}")
    (folder / "analogies.txt").write_text("\n".join(lines))
    pairs = [
        f"w{a}-{b}\tW{c}-{d}\t{int(a == c) + int(b == d)}"
        for a, b, c, d in rng.integers(9, size=(90, 4))
    ]
    (folder / "rated.tsv").write_text("\n".join(["# Word 1\tWord 2\tRating", *pairs]))
    return folder


@pytest.fixture(scope="module")
def theirs(folder):
    vectors = pytest.importorskip("gensim.models").KeyedVectors
    return vectors.load_word2vec_format(str(folder / "vectors.txt"))


def questions(folder):
    return {
        "task.analogies": [folder / "analogies.txt"],
        "task.similarities": [folder / "rated.tsv"],
    }


def test_scores_and_coverage_are_gensims(folder, theirs):
    scores = plait.load(
        folder / "vectors.txt", questions(folder) | {"task.candidates": 60}
    ).evaluate()
    accuracy, sections = theirs.evaluate_word_analogies(str(folder / "analogies.txt"), 60)
    right, wrong = ([len(each[kind]) for each in sections] for kind in ("correct", "incorrect"))
    assert 20 < scores["analogy"] < 90 and scores["analogy"] == pytest.approx(100 * accuracy)
    assert scores["analogy_syntactic"] == pytest.approx(100 * right[1] / (right[1] + wrong[1]))
    assert scores["analogy_coverage"] == pytest.approx((right[2] + wrong[2]) / 2)
    _, (spearman, _), unknown = theirs.evaluate_word_pairs(str(folder / "rated.tsv"))
    assert scores["rated"] == pytest.approx(spearman, abs=2e-3)
    assert scores["rated_coverage"] == pytest.approx(100 - unknown)
    assert scores["examples"] == 290


@pytest.mark.parametrize(
    ("query", "added", "taken"),
    [
        ("w1-2", ["w1-2"], []),
        ("w1-2 - w1-3 + w4-3", ["w1-2", "w4-3"], ["w1-3"]),
        (" -w1-3 w1-2+w4-3", ["w1-2", "w4-3"], ["w1-3"]),
    ],
)
def test_neighbours_are_gensims(folder, theirs, query, added, taken):
    [record] = plait.load(folder / "vectors.txt").predict([query], details=True)
    words, cosines = zip(*theirs.most_similar(added, taken), strict=True)
    assert record["output"].split() == list(words)
    assert [each["cosine"] for each in record["neighbours"]] == pytest.approx(cosines, abs=1e-5)


def test_an_unknown_word_gets_suggestions_and_keeps_its_line(skipgram, cli, caplog):
    result = cli("predict", skipgram.folder, "Cat", "", "yelow + red", "cat")
    first, empty, unknown, last = result.stdout.splitlines()
    assert first == last and "cat" not in first.split() and empty == unknown == ""
    assert "Did you mean 'yellow'?" in caplog.text + result.stderr


def test_words_that_cancel_have_no_neighbours(skipgram, caplog):
    records = skipgram.predict(["cat - cat", "cat + dog - cat - dog"], details=True)
    assert [(each["output"], each["vector"]) for each in records] == [("", None)] * 2
    assert "'cat - cat' sums to the zero vector" in caplog.text


def test_pv_dbow_without_a_window_gives_no_word_vectors(small, tmp_path):
    run = plait.build(small("doc2vec", {"objectives": [{"type": "pv_dbow", "window": 0}]}))
    with pytest.raises(PlaitError, match=r"no vector for each word|no word vectors"):
        run.export("word2vec", tmp_path / "words.txt")
    assert word_map(run) is None


def test_fasttext_answers_for_a_word_never_seen(fasttext, topics):
    assert fasttext.predict(["Talkings"])[0].split()[0] in topics["actions"]


def test_a_benchmark_with_no_coverage_scores_zero(skipgram, folder, cli):
    settings = [f"{key}=[{file}]" for key, [file] in questions(folder).items()]
    scores = json.loads(cli("evaluate", skipgram.folder, *settings, "--json").stdout)
    assert [scores[name] for name in ("analogy", "analogy_coverage", "rated")] == [0, 0, 0]


def test_a_benchmark_that_cannot_be_downloaded_is_skipped(small, tmp_path, monkeypatch, caplog):
    def offline(self):
        raise PlaitError(f"{self.name} could not be downloaded.")

    monkeypatch.setattr(ShippedFile, "fetched", offline)
    usual = {"task.analogies": None, "task.similarities": None}
    run = plait.train(small("cbow", usual), tmp_path / "run")
    assert run.scores == {"test": {"examples": 0}} and (run.folder / "report.html").is_file()
    assert "questions-words.txt could not be downloaded" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("analogies.txt", ": a\na b c d\na b c\n", ":3: has 3 word"),
        ("analogies.txt", ": a\n", "has no analogies"),
        ("rated.tsv", "word1,word2,rating\na,b,1\na,b,high\n", ":3: 'a,b,high' is not two words"),
    ],
)
def test_a_malformed_benchmark_line_is_named(folder, tmp_path, name, content, message):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(PlaitError, match=message):
        plait.load(folder / "vectors.txt", questions(tmp_path)).evaluate()


def test_methods_can_be_ablated_and_inspected(small, cli, tmp_path):
    (rated := tmp_path / "rated.txt").write_text("cat dog 9\ncat red 1\nred blue 9\nred eating 1")
    recipe = small("skipgram", {"task.similarities": [rated]})
    axes = {"objectives": [["skipgram"], ["glove"]]}
    study = plait.ablate(recipe, axes, tune=False, seeds=1, out=tmp_path / "study")
    assert [arm.mean for arm in study.arms] == pytest.approx([2 / 5**0.5] * 2)
    assert "[2, 7, 100]" in cli("inspect", "vectors/cbow").stdout


def test_the_map_is_searchable_offline_and_words_stay_text(small, text, topics, tmp_path, needs):
    needs(program := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    markup = "</script><img/src=x/onerror=alert(1)>"
    lines = text.read_text().lower().replace(".", "").replace("goat", markup)
    (file := tmp_path / "text.txt").write_text(lines)
    changes = {"data.train.path": file, "tokenizer.split": "whitespace"}
    report = plait.train(small("skipgram", changes), tmp_path / "run").folder / "report.html"
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page(
            offline=True
        )
        events = []
        for name in ("console", "pageerror", "dialog"):
            page.on(name, lambda event: events.append(event))
        page.goto(report.as_uri())
        page.fill("#words input", "Hors")
        found = page.locator("#words .found text").all_text_contents()
        assert found[-1] == "horse" and {"cat", markup} <= set(found[-6:])
        page.fill("#words input", "zebra")
        assert "Not on the map" in page.inner_text("#words output")
        assert not events and page.locator("img").count() == 0
        words = json.loads(page.locator("#words script").first.text_content())
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    places = {word: np.array([x, y]) for word, x, y, _ in words}
    for word in topics["colours"]:
        _, closest, *_ = sorted(places, key=lambda other: np.hypot(*places[other] - places[word]))
        assert closest in topics["colours"]


def test_a_word_is_not_answered_by_what_the_tokenizer_leaves_of_it(skipgram):
    known, mangled = skipgram.predict(["Cat", "cat42"])
    assert known and not mangled


def test_hogwild_refuses_token_dropout(small):
    with pytest.raises(plait.PlaitError, match="does not support it"):
        small("skipgram", {"model.embedding.token_dropout": 0.5}).check()
