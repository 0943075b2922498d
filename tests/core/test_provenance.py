from plait.fingerprints import content_hashes


def test_a_folder_counts_by_its_weights_or_else_by_all_its_files(tmp_path):
    (words := tmp_path / "lists/words.txt").parent.mkdir()
    words.write_text("a")
    before = content_hashes(str(tmp_path))
    words.write_text("b")
    assert content_hashes(str(tmp_path)) != before

    (tmp_path / "model.safetensors").write_text("weights")
    before = content_hashes(str(tmp_path))
    words.write_text("c")
    assert (
        content_hashes(str(tmp_path))
        == before
        == content_hashes(str(tmp_path / "model.safetensors"))
    )
