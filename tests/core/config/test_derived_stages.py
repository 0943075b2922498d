"""A stage that extends an earlier one follows the changes to it."""

from plait import Recipe

LM = {"task": "language_model", "tokenizer": "word", "model": {"dim": 8, "decoder": "gru"}}
STAGES = {
    "a": LM,
    "b": {"extends": "a", "train": {"seed": 5}, "device": "cuda"},
    "c": {"extends": "b"},
}


def stages(*batches):
    recipe = Recipe.from_dict({"stages": STAGES})
    for batch in batches:
        recipe = recipe.override(batch)
    return recipe.to_dict()["stages"].values()


def test_a_change_is_passed_on_beneath_each_stages_own():
    found = stages(["stages.c.model.dim=32"], ["stages.a.model.dim=16", "stages.a.train.seed=2"])
    assert [(s["model"]["dim"], s["train"]["seed"]) for s in found] == [(16, 2), (16, 5), (32, 5)]


def test_a_device_for_all_outlasts_a_later_change():
    assert {each["device"] for each in stages(["device=cpu"], ["stages.a.model.dim=4"])} == {"cpu"}


def test_a_stage_outlives_the_one_that_it_extends():
    found = stages(["stages.a.model.dim=16"], ["stages.a=null"])
    assert [each["model"]["dim"] for each in found] == [16, 16]


def test_both_directions_of_ulmfit_read_the_same_files(tmp_path):
    data = "{train: {type: csv, path: mine.csv}}"
    file = tmp_path / "mine.yaml"
    own = f"stages: {{adapted: {{data: {data}}}, classifier: {{data: {data}}}}}"
    file.write_text(f"extends: pretrain/ulmfit-both\n{own}")
    changes = [f"stages.{name}.data={data}" for name in ("adapted", "classifier")]
    for recipe in (Recipe.load(file), Recipe.load("pretrain/ulmfit-both", changes)):
        mine = [n for n, s in recipe.to_dict()["stages"].items() if "mine.csv" in str(s["data"])]
        assert mine == ["adapted", "classifier", "adapted-backward", "both"]
