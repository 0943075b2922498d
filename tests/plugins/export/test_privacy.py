"""An export holds no path of the machine that made it, and no example of its data."""

import gzip
import sys
from pathlib import Path

import pytest
import sentencepiece

import plait
from plait.interfaces import File, option
from plait_tokenizers import Word


@pytest.fixture
def assert_private(lines, tmp_path_factory):
    places = [tmp_path_factory.getbasetemp(), Path(plait.__file__).parent, Path(sys.prefix)]
    secrets = [*map(str, places), "site-packages", *(line for line in lines if " " in line)]

    def check(path):
        for file in [path] if path.is_file() else path.iterdir():
            content = file.read_bytes()
            content += gzip.decompress(content) if file.suffix == ".gz" else b""
            assert not [each for each in secrets if each.encode() in content], file.name

    return check


def field(number, content):
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def test_no_path_or_example_in_a_sentencepiece_model(untrained, lines, assert_private, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(lines), "utf-8")
    sentencepiece.SentencePieceTrainer.train(
        input=corpus,
        model_prefix=tmp_path / "own",
        vocab_size=40,
        minloglevel=2,
    )
    # Older versions kept sentences for a self-test: field 4, a sample, its input and its pieces.
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "own.model")).encode_as_pieces(
        lines[4]
    )
    sample = field(1, lines[4].encode()) + field(2, " ".join(pieces).encode())
    with (tmp_path / "own.model").open("ab") as file:
        file.write(field(4, field(1, sample)))
    tokenizer = {"type": "sentencepiece", "path": tmp_path / "own.model"}
    untrained("translate", {"tokenizer": tokenizer}).export("ctranslate2", out := tmp_path / "out")
    assert_private(out)
    before, after = (
        sentencepiece.SentencePieceProcessor(str(file)).encode(lines)
        for file in (tmp_path / "own.model", out / "tokenizer.spm")
    )
    assert before == after


def test_no_path_in_a_tokenizers_options(untrained, registry, assert_private, tmp_path):
    @plait.register
    class Listed(Word, name="listed"):
        class Options(Word.Options):
            lexicon: File = option(..., "A file.")
            extras: list[File] | None = option(None, "More files.")

        def as_tokenizer_json(self):
            raise plait.PlaitError("it has rules of its own.")

    (file := tmp_path / "lexicon.txt").write_text("dog")
    run = untrained(
        "language_model", {"tokenizer": {"type": "listed", "lexicon": file, "extras": [file]}}
    )
    run.export("ctranslate2", out := tmp_path / "out")
    assert_private(out)
    assert "min_count" in (out / "plait.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("task", "overrides", "name"),
    [
        ("classify", {"model.encoder": "bag"}, "model.onnx"),
        pytest.param("tag", {"objectives": ["crf"]}, "folder", marks=pytest.mark.slow),
        pytest.param("embed", {"model.encoder": "gru"}, "folder", marks=pytest.mark.slow),
    ],
)
def test_no_stack_trace_in_onnx(untrained, assert_private, tmp_path, task, overrides, name):
    untrained(task, overrides).export("onnx", tmp_path / name)
    assert_private(tmp_path / name)


@pytest.mark.parametrize("name", ["vectors.txt", "vectors.bin.gz", "model.arpa", "model.arpa.gz"])
def test_no_path_in_vectors_or_ngrams(untrained, assert_private, tmp_path, name):
    run = untrained("language_model", {"tokenizer": "word"})
    if "arpa" in name:
        counts = {"model": {"predictor": {"type": "ngram", "order": 2}}, "train": "count"}
        sections = run.recipe.to_dict() | counts | {"objectives": []}
        run = plait.train(plait.Recipe.from_dict(sections), tmp_path / "run")
    run.export("arpa" if "arpa" in name else "word2vec", tmp_path / name)
    assert_private(tmp_path / name)
