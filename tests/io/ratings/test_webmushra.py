"""webMUSHRA's results and configs."""

import numpy as np
import pytest

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpeaq.io.ratings.webmushra_config import read_config
from jaxpeaq.io.ratings.webmushra_yaml import read_yaml
from jaxpref.listeners import describe_row
from jaxpref.study.answers import convert_ratings_to_answers, read_answers


@pytest.fixture
def results_directory(tmp_path):
    """The results directory in the layout that webMUSHRA's service/write.php creates."""
    for directory in ("configs/audio", "results/my-test"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("ref", "c1", "c2"):
        (tmp_path / f"configs/audio/{name}.wav").touch()
    (tmp_path / "configs/other.yaml").write_text("testId: other")
    trial = "reference: configs/audio/ref.wav, stimuli: {C1: configs/audio/c1.wav, 2: configs/audio/c2.wav}"
    (tmp_path / "configs/mine.yaml").write_text(
        f"testId: My test\npages:\n- {{type: generic}}\n- - random\n  - {{type: mushra, id: 01, {trial}}}\n"
        f"- {{type: paired_comparison, id: ab, {trial}}}\n"
    )
    return tmp_path / "results/my-test"


def test_mushra_results_are_converted_to_ratings(results_directory):
    header = "session_test_id,age,session_uuid,trial_id,rating_stimulus,rating_score,rating_time,rating_comment\n"
    responses = (("reference", 100), ("anchor35", 10), ("C1", 40), ("2", 70))
    (results_directory / "mushra.csv").write_text(
        header + "".join(f'"My test",30,u1,01,{s},{n},900,\n' for s, n in responses)
    )
    ratings = read_ratings(results_directory / "mushra.csv")
    assert [(r.is_reference, r.is_anchor) for r in ratings] == [
        (True, False),
        (False, True),
        (False, False),
        (False, False),
    ]
    (answer,) = convert_ratings_to_answers(ratings)
    assert (answer.listener, answer.preferred.name, answer.other.name) == ("u1", "c2.wav", "c1.wav")
    assert answer.preferred.exists() and answer.row.cells["age"] == "30"


def test_paired_comparisons_require_the_paired_as_preference_option(results_directory):
    header = (
        "session_test_id,age,trial_id,choice_reference,choice_non_reference,choice_answer,choice_time,choice_comment\n"
    )
    responses = ((30, "C1", "correct"), (30, "2", "undecided"), (30, "C1", "incorrect"), (41, "2", "correct"))
    path = results_directory / "paired_comparison.csv"
    path.write_text(
        header + "".join(f'"My test",{age},ab,reference,{s},{answer},900,\n' for age, s, answer in responses)
    )
    with pytest.raises(InputError, match="wrong guess is not a preference.*--paired_as_preference"):
        read_answers(path)
    actual = [
        (a.listener, a.preferred.name) for a in read_answers(path, None, RatingOptions(paired_as_preference=True))
    ]
    assert actual == [("session 1", "ref.wav"), ("session 2", "c1.wav"), ("session 3", "ref.wav")]


HEADER = "session_test_id,age,session_uuid,trial_id,rating_stimulus,rating_score,rating_time,rating_comment\n"


def format_page(name, audio, conditions, extra_settings=""):
    stimuli = "".join(f"      {condition}: {audio}_{condition}.wav\n" for condition in conditions.split())
    return f"  - type: mushra\n    id: {name}\n{extra_settings}    reference: {audio}.wav\n    stimuli:\n{stimuli}"


def write_config(path, *pages):
    path.write_text("testId: t\npages:\n" + "".join(pages))
    return path


def write_results(directory, *pages, header=HEADER):
    """Each page is its id, the time spent on it, and its stimuli."""
    rows = [f"t,30,u,{name},{stimulus},50,{time},\n" for name, time, rated in pages for stimulus in rated.split()]
    (directory / "mushra.csv").write_text(header + "".join(rows))
    return directory / "mushra.csv"


def read_reference_names(path, **options):
    return " ".join(rating.reference.stem for rating in read_ratings(path, options=RatingOptions(**options)))


def test_third_party_results_are_parsed(third_party_data):
    cases = third_party_data.parent / "cases/webmushra"
    for name, score in (("age_zero", 90), ("bs1116", 50), ("pymushra", 90)):
        (rating,) = read_ratings(cases / f"{name}.csv", cases / "colons.yaml")
        assert (rating.test.name, rating.score) == ("piano_c1.wav", score) and np.isnan(describe_row(rating.row)).all()
    with pytest.raises(InputError, match="its own id"):
        read_ratings(cases / "repeated_ids.csv")


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ("- a: Note: rate: all # why\n  b: c", [{"a": "Note: rate: all", "b": "c"}]),
        ("a: Listen:\nb: one\n  two: three", {"a": "Listen:", "b": "one two: three"}),
        ("a:\t@x\t\nb: - y\nc: &nbsp;z", {"a": "@x", "b": "- y", "c": "&nbsp;z"}),
        ("a: |\n  b: c: d\ne: {f: no}", {"a": "b: c: d\n", "e": {"f": "no"}}),
        ("a: first\na: second", {"a": "first"}),
        ("a: &x\n  b: c\nd:\n  <<: *x", {"a": {"b": "c"}, "d": {"b": "c"}}),
    ],
)
def test_yaml_is_parsed_in_the_webmushra_dialect(tmp_path, text, content):
    (tmp_path / "c.yaml").write_text(text)
    assert read_yaml(tmp_path / "c.yaml") == content


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "pages: *a60",
            "limit",
        ),
        ("a: &a {" + "".join(f"k{n}: v, " for n in range(500)) + "}\npages:\n" + "- <<: *a\n" * 500, "limit"),
        ("pages: &a [*a]", "limit"),
        ("#" * (2 << 20), "limit"),
        ("pages: !!python/object/apply:os.getcwd []", "not a readable config"),
    ],
    ids=["aliases", "merges", "loop", "size", "code"],
)
def test_a_config_that_exceeds_a_limit_or_has_a_python_tag_is_rejected(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "c.yaml")


def test_other_configs_are_an_error_only_if_they_may_match_the_results(tmp_path):
    path = write_results(tmp_path, ("p", 1, "A"))
    write_config(tmp_path / "mine.yaml", format_page("p", "x", "A"))
    write_config(tmp_path / "same_audio.yaml", format_page("p", "x", "A B"))
    write_config(tmp_path / "other_pages.yaml", format_page("q", "y", "A"))
    (tmp_path / "broken.yaml").write_text("testId: other\npages: [")
    assert read_reference_names(path) == "x"
    for conflicting_pages in (
        format_page("p", "y", "A"),
        format_page("p", "y", "A") + format_page("p", "z", "A"),
        "  - [",
    ):
        write_config(tmp_path / "rival.yaml", conflicting_pages)
        with pytest.raises(InputError, match="--config"):
            read_reference_names(path)
    assert read_ratings(path, tmp_path / "mine.yaml")[0].test.name == "x_A.wav"


@pytest.mark.parametrize(
    ("second_page_conditions", "rated", "times", "expected"),
    [
        ("C D", ("A reference B", "D C reference"), (1, 1), "x x x y y y"),
        ("A C", ("reference C A", "A B reference"), (1, 1), "y y y x x x"),
        ("A B C", ("reference A B", "C reference A B"), (1, 2), "x x x y y y y"),
        ("A B C", ("reference A B", "C reference A B"), (1, 1), None),
        ("A B", ("reference A B", "reference A B"), (1, 2), None),
    ],
)
def test_pages_with_a_duplicate_id_are_disambiguated_or_rejected(
    tmp_path, second_page_conditions, rated, times, expected
):
    write_config(tmp_path / "c.yaml", format_page("p", "x", "A B"), format_page("p", "y", second_page_conditions))
    for header in (HEADER, HEADER.replace("session_uuid", "email")):
        path = write_results(tmp_path, *zip("pp", times, rated, strict=True), header=header)
        if expected:
            assert read_reference_names(path) == expected
            assert len({(rating.listener, rating.item) for rating in read_ratings(path)}) == 2
            assert len({rating.listener for rating in read_ratings(path)}) == 1
        else:
            with pytest.raises(InputError, match="its own id"):
                read_reference_names(path)


def test_page_ids_with_leading_zeros_are_matched_as_octal(tmp_path):
    pages = format_page("01", "one", "A"), format_page("010", "ten", "A"), format_page("'011'", "quoted", "A")
    write_config(tmp_path / "c.yaml", *pages, format_page("08", "eight", "A"), format_page("09", "nine", "A"))
    assert (
        read_reference_names(write_results(tmp_path, ("1", 1, "A"), ("8", 1, "A"), ("11", 1, "A"))) == "one ten quoted"
    )
    with pytest.raises(InputError, match="its own id"):
        read_reference_names(write_results(tmp_path, ("0", 1, "A")))


def test_training_pages_are_skipped_with_a_note(tmp_path, capsys):
    write_config(
        tmp_path / "c.yaml", format_page("p0", "x", "A", "    name: Training: one\n"), format_page("train", "y", "A")
    )
    path = write_results(tmp_path, ("p0", 1, "A"), ("train", 1, "A"))
    assert read_reference_names(path) == "y" and "training pages p0" in capsys.readouterr().err
    assert (read_reference_names(path, skip_pages=()), read_reference_names(path, skip_pages=("train",))) == (
        "x y",
        "x",
    )
    with pytest.raises(InputError, match="--skip_pages=none"):
        read_reference_names(write_results(tmp_path, ("p0", 1, "A")))


def test_blank_scores_are_skipped_and_shifted_rows_are_rejected(tmp_path):
    write_config(tmp_path / "c.yaml", format_page("", "x", "A B"))
    path = tmp_path / "mushra.csv"
    path.write_text(HEADER + "t,undefined,,,A,5,,\nt,undefined,,,B,,,\nt,undefined,,,,,,\n")
    (rating,) = read_ratings(path)
    assert rating.score == 5 and np.isnan(describe_row(rating.row)).all()
    path.write_text(HEADER + "t,p,A,5,900,\n")
    with pytest.raises(InputError, match="line 2"):
        read_ratings(path)


def test_bs1116_scores_are_converted_from_difference_grades(tmp_path):
    write_config(tmp_path / "c.yaml", format_page("p", "x", "A B"))
    columns = "rating_reference,rating_non_reference,rating_reference_score,rating_non_reference_score,rating_time"
    rows = "".join(f"t,p,reference,{cells},900\n" for cells in ("A,5,3.5", "B,4.2,5", "A,4,1", "B,,2"))
    (tmp_path / "bs1116.csv").write_text(f"session_test_id,trial_id,{columns}\n{rows}")
    actual = [(rating.listener, rating.score) for rating in read_ratings(tmp_path / "bs1116.csv")]
    assert actual == [("session 1", 62.5), ("session 1", 100), ("session 2", 25)]


def test_a_pymushra_export_with_every_page_type_is_parsed(tmp_path, capsys):
    write_config(tmp_path / "mine.yaml", format_page("p", "x", "A B"))
    write_config(tmp_path / "other.yaml", format_page("p", "y", "A B"))
    path, common = tmp_path / "t.csv", "t;p;configs/mine.yaml;u;30.0"
    path.write_text(
        "wm_testId;wm_id;wm_config;questionaire_uuid;questionaire_age;wm_type;responses_stimulus;responses_score;"
        "responses_nonReference;responses_referenceScore;responses_nonReferenceScore;responses_answer\n"
        f"{common};mushra;A;90.0;;;;\n{common};bs1116;;;B;5.0;4.0;\n{common};paired_comparison;;;A;;;incorrect\n"
    )
    ratings = read_ratings(path)
    assert [(r.item, r.test.name, r.score) for r in ratings] == [("p", "x_A.wav", 90), ("p (bs1116)", "x_B.wav", 75)]
    assert describe_row(ratings[0].row)[0] == 30 and "paired_comparison" in capsys.readouterr().err
    (answer,) = read_answers(path, None, RatingOptions(paired_as_preference=True))
    assert answer.preferred.name == "x_A.wav"
