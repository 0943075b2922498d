from plait.runs.provenance import content_of


def test_a_folder_counts_by_its_weights_or_else_by_all_its_files(tmp_path):
    (words := tmp_path / "lists/words.txt").parent.mkdir()
    words.write_text("a")
    before = content_of(str(tmp_path))
    words.write_text("b")
    assert content_of(str(tmp_path)) != before

    (tmp_path / "model.safetensors").write_text("weights")
    before = content_of(str(tmp_path))
    words.write_text("c")
    assert content_of(str(tmp_path)) == before == content_of(str(tmp_path / "model.safetensors"))
