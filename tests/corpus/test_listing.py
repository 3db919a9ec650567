"""Pairing of the files in two directories."""

import unicodedata

from jaxpeaq.corpus.listing import match_directories


def create_and_match_files(root, references, tests):
    for directory, names in (("r", references), ("t", tests)):
        for name in names:
            (root / directory / name).parent.mkdir(parents=True, exist_ok=True)
            (root / directory / name).touch()
    corpus = match_directories(root / "r", root / "t")
    actual = [entry.files for entry in corpus.iterate_entries()]
    assert corpus.pair_count == len(actual)
    return actual


def test_audio_suffixes_are_listed_and_other_files_are_ignored(tmp_path):
    tests = [f"a.{suffix}" for suffix in ("MKV", "caf", "eac3", "ec3", "m4b", "mov", "oga", "ts")]
    actual = create_and_match_files(tmp_path, ["a.wav"], [*tests, "a.m3u8", "a.txt"])
    assert actual == [(tmp_path / "r/a.wav", tmp_path / "t" / name) for name in tests]


def test_names_match_across_unicode_normalizations(tmp_path):
    composed, decomposed = (unicodedata.normalize(normalization, "été/Dvořák 한글") for normalization in ("NFC", "NFD"))
    ((reference, test),) = create_and_match_files(tmp_path, [f"{composed}.wav"], [f"{decomposed}.mp3"])
    assert reference.is_file() and test.is_file()


def test_each_subdirectory_is_a_condition(tmp_path):
    create_and_match_files(
        tmp_path, ["a.wav", "sub/b.wav"], ["mp3/a.mp3", "mp3/sub/b.mp3", "opus/a.opus", "opus/c.opus"]
    )
    for references in (tmp_path / "r", tmp_path / "t/r"):
        corpus = match_directories((tmp_path / "r").rename(references), tmp_path / "t")
        actual = [(*entry.cells[2:], isinstance(entry.files, tuple)) for entry in corpus.iterate_entries()]
        assert corpus.columns == ["reference", "test", "item", "condition"] and corpus.pair_count == 5
        expected = [("a", "mp3", 1), ("a", "opus", 1), ("c", "opus", 0), ("sub/b", "mp3", 1), ("sub/b", "opus", 0)]
        assert actual == expected


def test_subdirectories_that_mirror_the_references_are_not_conditions(tmp_path):
    actual = create_and_match_files(tmp_path, ["x/a.wav", "y/a.wav", "a.wav"], ["x/a.mp3", "y/a.mp3"])
    assert actual[1:] == [(tmp_path / f"r/{name}/a.wav", tmp_path / f"t/{name}/a.mp3") for name in "xy"]


def test_nested_subdirectories_are_conditions_at_any_depth(tmp_path):
    tests = ["loud/phone/a.wav", "loud/phone/sub/a.wav", "quiet/phone/a.wav", "quiet/phone/c.wav", "mp3/sub/a.mp3"]
    create_and_match_files(tmp_path, ["a.wav", "sub/a.wav"], [*tests, "quiet/tablet/c.wav"])
    entries = match_directories(tmp_path / "r", tmp_path / "t").iterate_entries()
    actual = {tuple(entry.cells[2:]): entry.files for entry in entries}
    assert {key: files for key, files in actual.items() if isinstance(files, tuple)} == {
        ("a", "loud/phone"): (tmp_path / "r/a.wav", tmp_path / "t" / tests[0]),
        ("sub/a", "loud/phone"): (tmp_path / "r/sub/a.wav", tmp_path / "t" / tests[1]),
        ("a", "quiet/phone"): (tmp_path / "r/a.wav", tmp_path / "t" / tests[2]),
        ("sub/a", "mp3"): (tmp_path / "r/sub/a.wav", tmp_path / "t" / tests[4]),
    }
    assert "no reference" in actual["c", "quiet/phone"].error and "no reference" in actual["c", "quiet/tablet"].error
    assert "no test" in actual["sub/a", "quiet/phone"].error
