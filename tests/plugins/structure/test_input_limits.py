"""Each task refuses an input past its limit, and names where it stands."""

import json

import pytest

import plait
from plait import PlaitError

FORMATS = {"tag": "conll", "parse": "conllu", "answer": "squad"}


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("parse", "so " * 1001, "1,001 words, over the limit of 1,000"),
        ("parse", "x" * 40_000, "40,000 characters, over the limit of 20,000"),
        ("tag", "." * 20_001, "20,001 words, over the limit of 20,000"),
        ("answer", "who\t" + "so " * 400_000, "1,200,003 characters, over the limit of 1,000,000"),
    ],
    ids=["parse-words", "parse-characters", "tag", "answer"],
)
def test_predict_refuses_an_input_over_the_limit(toy, cli, write, tmp_path, task, text, message):
    run = plait.build(toy(task, FORMATS[task]))
    with pytest.raises(PlaitError, match=message):
        run.predict([text])
    run.save(tmp_path / "run")
    result = cli("predict", tmp_path / "run", "--input", write(f"who\tBo\n{text}\n"))
    assert result.exit_code == 2 and "data.txt:2:" in "".join(result.stderr.split())


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("task", FORMATS)
def test_a_corpus_over_the_limit_is_refused_at_its_line(toy, write, task, split):
    def tree(length):
        return "".join(f"{n + 1}\tBo\t_\tX{n % 2}\t_\t_\t{n}\tobj\t_\t_\n" for n in range(length))

    qas = [{"question": "who", "answers": [{"text": "Bo"}]}]
    paragraphs = [json.dumps({"context": "Bo " * length, "qas": qas}) for length in (1, 200)]
    content = {
        "tag": "a X\nb Y\n\n" + "Bo X\n" * 200,
        "parse": f"{tree(2)}\n{tree(200)}",
        "answer": '{"data": [{"paragraphs": [\n' + ",\n\n".join(paragraphs) + "]}]}",
    }[task]
    limit = "task.max_characters" if task == "answer" else "task.max_words"
    data = {f"data.{split}": {"type": FORMATS[task], "path": write(content)}}
    with pytest.raises(PlaitError, match=rf"data\.txt:4: .*over the limit.*`{limit}`"):
        plait.build(toy(task, FORMATS[task], data | {limit: 199})).evaluate(split)
    assert (
        plait.build(toy(task, FORMATS[task], data | {limit: 700})).evaluate(split)["examples"] == 2
    )


def test_a_stack_with_no_limit_reads_a_long_text_in_windows(toy):
    run = plait.build(toy("tag", "conll", {"model.encoder": "mlp", "tokenizer": "char"}))
    lengths = []
    encode = run.model.encode
    run.model.encode = lambda batch: lengths.append(batch["source"].size(1)) or encode(batch)
    [record] = run.predict(["visits " * 1500], details=True)
    assert (len(record["words"]), max(lengths)) == (1500, 4096)
