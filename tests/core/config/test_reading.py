"""Recipe files: what is read, and how each mistake is reported."""

import gzip
import re

import jsonschema
import pytest

from plait import PlaitError, Recipe
from plait.config.nodes import Origin
from plait.config.schema import recipe_schema
from plait.config.yaml_io import parse
from plait.registry.catalog import registry

BASE = "extends: translate/transformer\n"
BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Recipe.load(tmp_path / "mine.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("model:\n  encoder:\n    dropuot: 0.3", 4, "Did you mean 'dropout'?"),
        ("model:\n  encoder:\n    dropuot: ~", 4, "Did you mean 'dropout'?"),
        ("train:\n  # epochs: 3\nsearch: beam", 2, "there is no value here"),
        ("train: {lr: 0.1}", 2, "Did you mean train.optimizer.lr?"),
        ("train.epochs: 3", 2, "Dots work only in overrides"),
        ("precision: fp16\ndevice: cpu", 2, "fp16 needs a GPU"),
        ("model: {decoder: {residual: false, attention: none}}", 2, "carry the target tokens"),
        ("data:\n  train: quickstart\n  languages: {src: en}", 4, "'src' is not a field"),
        ("model:\n  decoder:\n    attention:\n      haeds: 2", 5, "Did you mean 'heads'?"),
        ("objectives:\n- type: next_token\n  smoothing: 0", 4, "Did you mean 'label_smoothing'?"),
        ("modle: {dim: 8}", 2, "Did you mean 'model'?"),
        ("model:\n  decoder:\n    layers: 1\n    type: gur", 5, "Did you mean 'gru'?"),
        ("model: {encoder: {norm: psot}}", 2, "Did you mean 'post'?"),
        ("data: multi30", 2, "Did you mean 'multi30k'?"),
        ("train: {metric: blue}", 2, "Did you mean 'bleu'?"),
        ("train:\n  epochs: 3\n  epochs: 4", 4, "'epochs' is repeated (first on line 3)"),
        ("train:\n\tepochs: 3", 3, "a tab is used for indentation"),
        ("train: {epochs: 3\nsearch: beam", 3, "begins on line 2"),
        ("device:\u00a0cpu\nsearch: beam", 2, "Type a plain one"),
        ("train: {epochs: 0}", 2, "greater than or equal to 1, not 0"),
        ("train: {epochs: true}", 2, "expected a number"),
        ("train: {optimizer: {lr: .nan}}", 2, "finite"),
        ("model: 3", 2, "expected a mapping"),
        ("model: {encoder: [gru]}", 2, "or a mapping with its `type`"),
        ("data:\n  train: {type: parallel, source: a}", 3, "data.train.target: is required"),
        ("data:\n  train: {path: a.tsv}", 3, "or a mapping with its `type`"),
        ("search: beam\nmodel:\n  dim: 130", 4, "130 cannot be split among 4 heads"),
        ("model:\n  encoder: {type: gru, position: rotary}", 3, "self-attention"),
        ("model:\n  encoder: null", 3, "needs an encoder"),
        ("target_tokenizer: char\nmodel: {tie: all}", 3, "cannot share a table"),
        ("search: {n_best: 9}", 2, "a beam of size 5 cannot return 9"),
        ("objectives: []", 2, "nothing to learn"),
        ("device: !!python/object/apply:os.getcwd []", 2, "a recipe is plain data"),
        ("device: &loop [*loop]", 2, "aliases"),
        (BOMB, 2, "aliases"),
        ("device: \x07", 2, "Remove that character"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_a_mistake_is_given_with_its_file_line_and_mend(load, text, line, message):
    with pytest.raises(PlaitError, match=rf"mine\.yaml:{line}: .*{re.escape(message)}"):
        load(BASE + text).check()


def test_all_mistakes_are_given_at_once(load):
    with pytest.raises(PlaitError) as caught:
        load(BASE + "train: {epocs: 1}\nsearch: {sise: 2}")
    assert re.findall(r"mine.yaml:(\d)", str(caught.value)) == ["2", "3"]


@pytest.mark.parametrize("text", ["", "- a", "just words"])
def test_a_file_that_is_no_recipe(load, text):
    with pytest.raises(PlaitError, match=r"mine.yaml:1: a recipe is a mapping"):
        load(text)


def test_a_missing_parent_and_a_cycle(load, tmp_path):
    with pytest.raises(PlaitError, match=r"mine.yaml:1: .*'translate/transformer'\?"):
        load("extends: translate/transfomer")
    (tmp_path / "other.yaml").write_text("# the parent\nextends: mine.yaml")
    with pytest.raises(PlaitError, match=r"other.yaml:2: .*mine.yaml → other.yaml → mine.yaml"):
        load("extends: other.yaml")


def test_values_follow_yaml_1_2_in_files_and_overrides(load):
    in_file = load(BASE + "task: {source_lang: no}\ntrain: {optimizer: {lr: 1e-4}}")
    overridden = load(BASE, "task.source_lang=no", "train.optimizer.lr=1e-4")
    for options in (in_file.options, overridden.options):
        assert (options.task.source_lang, options.train.optimizer.lr) == ("no", 0.0001)
    assert parse("[yes, no, on, 2024-01-02]", Origin("", "")).plain() == [
        "yes",
        "no",
        "on",
        "2024-01-02",
    ]


def test_merge_keys_load(load):
    text = "model:\n  encoder: &stack {layers: 5, dropout: 0.2}\n  decoder: {<<: *stack, layers: 1}"
    decoder = load(BASE + text).options.model.decoder
    assert (decoder.layers, decoder.dropout) == (1, 0.2)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_recipe_as_people_save_it(load, save):
    text = BASE + "# größer\ntrain:\n  epochs: 3"
    assert load(save(text)).to_dict() == load(text + "\n").to_dict()


@pytest.fixture(scope="module")
def schema():
    jsonschema.Draft202012Validator.check_schema(schema := recipe_schema())
    return jsonschema.Draft202012Validator(schema)


def shipped():
    """A recipe that starts from a checkpoint needs its configuration from the Hub."""
    for name, file in registry().recipes().items():
        remote = "hf:" in file.read_text("utf-8")
        yield pytest.param(name, marks=[pytest.mark.download] * remote)


@pytest.mark.parametrize("name", list(shipped()))
def test_every_shipped_recipe_is_valid_and_survives_being_written(name, load, schema):
    recipe = Recipe.load(name)
    recipe.check()
    assert load(recipe.to_yaml()).to_dict() == recipe.to_dict()
    schema.validate(recipe.to_dict())
    schema.validate(parse(registry().recipes()[name].read_text("utf-8"), Origin("", "")).plain())


@pytest.mark.parametrize(
    "encoder", ["gur", {"type": "gru", "heads": 2}, {"layers": 0}, {"position": "none!"}]
)
def test_the_schema_refuses_mistakes(schema, encoder):
    assert not schema.is_valid({"model": {"encoder": encoder}})
