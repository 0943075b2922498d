import json

import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch.utils._python_dispatch import TorchDispatchMode

import plait
from plait import PlaitError
from plait.interfaces import Outputs
from plait_structure.encoding import PassageEncoder
from plait_structure.splitting import expand_to_words

SHORT = {"type": "mlp", "position": {"type": "learned", "length": 12}}
FORMATS = {"tag": "conll", "parse": "conllu", "answer": "squad"}
INPUTS = [
    "who\tToday Ada visits San Luis Obispo, and Cyrus leaves New York.",
    "",
    "where\tBo",
    "?\t中文 İ 🙂",
]


@pytest.fixture(scope="module")
def tagger(toy, tmp_path_factory):
    return plait.train(toy("tag", "conll", {"objectives": ["crf"]}), tmp_path_factory.mktemp("tag"))


@pytest.fixture(scope="module")
def parser(toy, tmp_path_factory):
    small = {"task.arc_dim": 16, "task.relation_dim": 8, "task.dropout": 0, "train.steps": 80}
    return plait.train(toy("parse", "conllu", small), tmp_path_factory.mktemp("parse"))


@pytest.fixture(scope="module")
def answerer(toy, tmp_path_factory):
    small = {"task.window": 20, "train.steps": 150, "train.batch_tokens": 400, "tokenizer": "word"}
    return plait.train(toy("answer", "squad", small), tmp_path_factory.mktemp("answer"))


@pytest.fixture
def wordpiece(tmp_path):
    """A BERT tokenizer, which drops a zero-width space."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "##b", "i"]
    built = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(tokens)}))
    built.normalizer = normalizers.BertNormalizer()
    built.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    built.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    built.save(str(tmp_path / "tokenizer.json"))
    return {"tokenizer": {"type": "file", "path": tmp_path / "tokenizer.json"}}


def test_a_tagger_finds_entities_in_raw_text(tagger, cli):
    assert tagger.scores["valid"]["f1"] == 100
    text = " Ada  visits New\tYork."
    found, empty = map(
        json.loads, cli("predict", tagger.folder, text, "", "--json").stdout.splitlines()
    )
    assert found["output"] == "Ada/B-PER visits/O New/B-LOC York/I-LOC ./O"
    entities = [(each["type"], each["start"], each["end"]) for each in found["entities"]]
    assert entities == [("PER", 1, 4), ("LOC", 13, 21)]
    assert (empty["output"], empty["entities"]) == ("", [])


def test_another_scheme_and_an_unseen_label_are_scored(tagger, write, caplog):
    test = write(
        "Ada S-PER\nvisits O\nNew B-LOC\nYork E-LOC\n. O\n\nBo I-ORG\nleaves O\nOslo I-LOC\n. O"
    )
    scores = plait.load(tagger.folder, {"data.test": {"type": "conll", "path": test}}).evaluate()
    assert (scores["f1"], scores["accuracy"]) == pytest.approx((75, 800 / 9))
    assert scores["classes"]["PER"] == pytest.approx(
        {"precision": 50, "recall": 100, "f1": 200 / 3, "support": 1}
    )
    assert "'B-ORG'" in caplog.text


def test_labels_are_learned_or_given(toy, write, caplog):
    table = write("words,tags\na a,Pos pos\n", "t.csv")
    run = plait.build(toy("tag", "conll", {"data.train": {"type": "csv", "path": table}}))
    assert run.task.labels == ["Pos", "pos"]
    assert "differ only in case" in caplog.text
    assert "swapped" in caplog.text
    assert list(run.task.metrics) == ["accuracy"]
    given = ["O", "S-PER", "S-LOC", "B-LOC", "I-LOC", "E-LOC"]
    run = plait.build(toy("tag", "conll", {"task.labels": given}))
    assert run.task.learned == {"labels": given}
    assert list(run.task.metrics) == ["f1", "accuracy"]


@pytest.mark.parametrize(
    ("subword", "left", "right"),
    [
        ("first", [1, 2, 4], [1, 2, 4]),
        ("last", [1, 3, 4], [1, 3, 4]),
        ("both", [1, 2, 4], [1, 3, 4]),
    ],
)
def test_a_word_with_no_subword_has_a_token(toy, wordpiece, subword, left, right):
    run = plait.build(toy("tag", "conll", wordpiece | {"task.subword": subword}))
    [example] = run.task.examples(run, [{"words": "\u200b ab b", "tags": "O O O"}], training=True)
    assert example["source"] == [2, 1, 4, 6, 5, 3]
    assert (example["words"], example["words.right"]) == (left, right)


def test_sliding_windows_give_the_same_word_states(toy):
    """With a model that sees only a word's neighbours, cutting a sentence must change nothing."""
    local = {"type": "conv", "layers": 1, "window": 3, "position": "none"}
    run = plait.build(toy("tag", "conll", {"model.encoder": local}))
    encoder, words = run.task.encoder(run), ["Ada", "visits", "Obispo", "zq"] * 9
    run.model.eval()
    whole = encoder.map_sentences(lambda states, _: states, [words])
    encoder.max_tokens = 9
    cut = encoder.map_sentences(lambda states, _: states, [words])
    torch.testing.assert_close(cut, whole)


def test_f1_counts_the_entities_past_the_limit(toy, write):
    test = {"type": "conll", "path": write("Ada B-PER\nvisits O\n" * 30 + "z" * 40 + " B-LOC\n")}
    run = plait.build(toy("tag", "conll", {"model.encoder": SHORT, "data.test": test}))
    assert sum(each["support"] for each in run.evaluate()["classes"].values()) == 31
    examples = run.task.examples(run, list(run.rows("test")), training=True)
    assert sum(len(each["tags"]) for each in examples) == 61
    assert max(len(each["source"]) for each in examples) == 12


def test_a_parser_writes_conllu_that_reads_back(parser, cli, write):
    assert parser.scores["valid"]["las"] == 100
    printed = cli(
        "predict", parser.folder, stdin="Bo leaves New York.\n\nAda visits Oslo .\n"
    ).stdout
    assert printed.splitlines()[:7] == [
        "# text = Bo leaves New York.",
        "1\tBo\t_\tPROPN\t_\t_\t2\tnsubj\t_\t_",
        "2\tleaves\t_\tVERB\t_\t_\t0\troot\t_\t_",
        "3\tNew\t_\tPROPN\t_\t_\t2\tobj\t_\t_",
        "4\tYork\t_\tPROPN\t_\t_\t3\tflat:name\t_\tSpaceAfter=No",
        "5\t.\t_\tPUNCT\t_\t_\t2\tpunct\t_\t_",
        "",
    ]
    # Of nine words, one has another head and one another relation. A subtype does not count.
    edited = printed.replace("2\tobj", "1\tobj", 1).replace("nsubj", "new", 1).replace(":name", "")
    test = {"type": "conllu", "path": write(edited)}
    scores = plait.load(parser.folder, {"data.test": test}).evaluate()
    assert [scores[name] for name in ("uas", "las", "accuracy")] == pytest.approx(
        [800 / 9, 700 / 9, 100]
    )


def test_a_sentence_past_the_limit_has_one_tree(toy, write):
    rows = [f"{n + 1}\tBo\t_\t_\t_\t_\t{n}\tobj\t_\t_\n" for n in range(40)]
    test = {"type": "conllu", "path": write("".join(rows))}
    run = plait.build(
        toy("parse", "conllu", {"model.encoder": SHORT, "task.tags": False, "data.test": test})
    )
    with torch.no_grad():
        assert run.task.assess(run, list(run.rows("test"))).statistics["las"][0, 1] == 40
    assert run.evaluate()["loss"] == 0
    assert run.task.examples(run, list(run.rows("test")), training=True) == ["over 10 tokens"]
    [record] = run.predict(["Bo " * 40], details=True)
    roots = [word for word in record["words"] if word["head"] == 0 or word["relation"] == "root"]
    assert [(word["head"], word["relation"]) for word in roots] == [(0, "root")]


def test_an_answer_in_the_last_window_is_a_slice_of_the_context(answerer):
    assert answerer.scores["valid"]["exact_match"] == 100
    context = "İ 🙂  " + "so it  goes " * 20 + "Ada visits New  York so"
    who, where = answerer.predict([f"who\t{context}", f"where\t{context}"], details=True)
    assert (who["output"], where["output"]) == ("Ada", "New  York")
    assert context[where["start"] : where["end"]] == "New  York"
    with pytest.raises(PlaitError, match="a question, a tab and the context"):
        answerer.predict(["who visits?"])


@pytest.mark.parametrize(
    ("context", "found", "answer"),
    [
        ("in San Obispo, then", "an Ob", "San Obispo"),
        ("그는 서울에서 산다", "서울", "서울"),
        ("2002년에 열렸다", "02", "2002"),
        ("ຂ້ອຍຢູ່ວຽງຈັນເດີ", "ວຽງຈັນ", "ວຽງຈັນ"),
        ("ຂ້ອຍຢູ່ວຽງຈັນ", "ຢ", "ຢູ່"),
        ("他住在北京市", "北京", "北京"),
    ],
)
def test_an_answer_grows_to_whole_words_only_where_spaces_show_them(context, found, answer):
    start, end = expand_to_words(context, at := context.index(found), at + len(found))
    assert context[start:end] == answer


def test_a_question_with_no_context_is_refused_at_its_line(answerer, cli, write):
    result = cli("predict", answerer.folder, "--input", write("who\tBo\nwho\n", "asked.txt"))
    assert result.exit_code == 2 and "asked.txt:2:" in "".join(result.stderr.split())


def test_questions_are_answered_from_a_table(answerer, cli, write):
    table = write("context,question\nso it Bo visits Oslo goes so,where\n", "asked.csv")
    printed = cli("predict", answerer.folder, "--input", table, "--json").stdout
    assert json.loads(printed)["output"] == "Oslo"


def test_abstaining_needs_every_window(answerer):
    run, idle = plait.load(answerer.folder, {"task.abstain": True}), "who\t" + "so it goes " * 12
    assert run.predict([idle, idle + "Bo visits Oslo so"]) == ["", "Bo"]
    assert answerer.predict([idle]) != [""]


def test_the_best_span_is_that_of_enumeration(toy, wordpiece):
    run = plait.build(toy("answer", "squad", wordpiece | {"task.max_answer": 3, "task.window": 12}))
    context = "a b b a i a a b i i b a b i a"
    reader, candidates = PassageEncoder(run, 12, 128), []
    [found] = run.predict([f"a\t{context}"], details=True)
    run.model.eval()
    for passage in reader.passages(["a"], [context])[0]:
        batch = plait.interfaces.collate({name: [ids] for name, ids in passage.example.items()})
        logits = run.model.heads["span"](run.model.encode(batch).states)[0].detach()
        shares = torch.cat([logits[:1], logits[3:-1]]).softmax(0)[1:]
        for first, (start, _) in enumerate(passage.spans):
            for last in range(first, min(first + 3, len(shares))):
                candidates.append(
                    (float(shares[first, 0] * shares[last, 1]), start, passage.spans[last][1])
                )
    assert (found["score"], found["start"], found["end"]) == pytest.approx(max(candidates))


def test_windows_are_labelled_and_segmented(toy, wordpiece):
    run = plait.build(toy("answer", "squad", wordpiece | {"task.window": 8}))
    rows = [
        {"question": "b", "context": "🙂  İ a a ab", "answers": each} for each in ("ab", "z", "")
    ]
    first, last, absent, none = run.task.examples(run, rows, training=True)
    assert (first["source"], first["span"]) == ([2, 5, 3, 1, 7, 4, 4, 3], [0, 0])
    assert (last["source"], last["span"]) == ([2, 5, 3, 4, 4, 4, 6, 3], [5, 6])
    assert last["source.segments"] == [0, 0, 0, 1, 1, 1, 1, 1]
    assert "not in the context" in absent
    assert "no answer" in none


def test_splitting_the_data_keeps_a_paragraphs_questions_together(toy):
    run = plait.build(toy("answer", "squad", {"data.valid": None, "data.split.valid": 20}))
    train, valid = ({row["context"] for row in run.rows(split)} for split in ("train", "valid"))
    assert (len(valid), train & valid) == (10, set())


@pytest.mark.parametrize("task", FORMATS)
@pytest.mark.parametrize(
    "parts",
    [
        {"model.encoder": SHORT, "tokenizer": "char"},
        {"model.encoder": {"type": "transformer", "layers": 1}, "tokenizer": "word"},
        {"model.encoder": None, "model.decoder": "gru"},
    ],
    ids=["short", "transformer", "decoder"],
)
def test_any_stack_learns_and_predicts_the_same_in_any_batch(toy, task, parts):
    if task == "parse" and parts.get("tokenizer") == "char":  # no sentence would fit
        parts = parts | {"tokenizer": "word"}
    run = plait.build(toy(task, FORMATS[task], parts))
    run.model.loss(next(run.batches())).backward()
    assert all(each.grad.isfinite().all() for each in run.model.parameters())
    assert run.predict(INPUTS) == [run.predict([text])[0] for text in INPUTS]


@pytest.mark.parametrize(
    ("task", "overrides", "message"),
    [
        ("tag", {"model.decoder": "gru"}, "a decoder would be unused"),
        ("answer", {"model.encoder": None}, "needs one"),
        ("parse", {"target_tokenizer": "word"}, "target_tokenizer"),
        ("tag", {"objectives": ["tags", "crf"]}, "Keep only one"),
        ("tag", {"objectives": ["tree"]}, "needs the task `parse`"),
        ("tag", {"objectives": ["span"]}, "needs the task `answer`"),
        ("parse", {"objectives": ["tree", "crf"]}, "needs the task `tag`"),
        ("tag", {"task.labels": ["O", "O"]}, "listed twice"),
        ("tag", {"task.labels": ["O", "B-PER", "B-LOC", "I-PER"]}, "also has 'I-LOC'"),
    ],
)
def test_invalid_recipes_are_refused(toy, task, overrides, message):
    with pytest.raises(PlaitError, match=message):
        plait.build(toy(task, FORMATS[task], overrides))


@pytest.mark.parametrize("task", FORMATS)
def test_backward_tokens_are_refused_before_any_data_is_read(toy, task):
    with pytest.raises(PlaitError, match=r"tokenizer\.backward: the task .* forward only"):
        toy(task, FORMATS[task], {"tokenizer.backward": True}).check()


@pytest.mark.parametrize(
    ("task", "row", "message"),
    [
        ("tag", "a b,X,2 0,r root", r"t\.csv:3: the sentence 'a b' has 2 word\(s\) and 1 tags"),
        ("parse", "a b,X Y,3 0,r root", r"t\.csv:3: word 1 of 'a b' has the head '3'"),
    ],
)
def test_a_faulty_sentence_in_a_table_is_refused_at_its_line(toy, write, task, row, message):
    table = write(f"words,tags,heads,relations\na b,X Y,2 0,r root\n{row}\n", "t.csv")
    with pytest.raises(PlaitError, match=message):
        plait.build(toy(task, FORMATS[task], {"data.train": {"type": "csv", "path": table}}))


def test_explain_is_refused_with_an_alternative(tagger, cli):
    result = cli("predict", tagger.folder, "Bo", "--json", "--explain")
    assert result.exit_code == 2 and not result.stdout
    assert "tag does not explain its predictions. Leave out" in " ".join(result.stderr.split())


class NoWaiting(TorchDispatchMode):
    """Fails at any operation for which a host must wait to hear from its GPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        assert name not in ("nonzero", "masked_select", "_local_scalar_dense")
        assert name != "index" or all(each.dtype != torch.bool for each in args[1])
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("task", "objective"),
    [("tag", {"type": "tags", "label_smoothing": 0.1}), ("tag", "crf"), ("parse", "tree")],
)
def test_the_loss_ignores_other_rows_and_needs_no_device_sync(toy, task, objective):
    run = plait.build(toy(task, FORMATS[task], {"objectives": [objective]}))
    model, [term] = run.model.eval(), run.model.terms.values()
    rows = sorted(run.rows(), key=lambda row: len(row["words"]))
    short, long = run.task.examples(run, [rows[0], rows[-1]], training=True)

    def loss(*examples):
        batch = plait.interfaces.collate({key: [each[key] for each in examples] for key in short})
        outputs = Outputs(model.encode(batch), None, model.heads)
        with NoWaiting():
            return term.loss(outputs, batch).total

    torch.testing.assert_close(loss(short, long), loss(short) + loss(long))
