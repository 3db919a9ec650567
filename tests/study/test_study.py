"""Answers, folds and batches."""

from dataclasses import replace

import jax
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpref.model.listener_features import FIELD_SUBSETS, fit_scaling, standardise_listeners
from jaxpref.runs.run import train_model
from jaxpref.study.answers import convert_ratings_to_answers, read_answers
from jaxpref.study.batches import PADDING_INDEX, Batcher
from jaxpref.study.folds import Split, evaluate_condition_means, evaluate_majority_vote, split_answers
from jaxpref.study.listener_descriptions import describe_listeners
from jaxpref.study.loading import find_tables, load_study
from jaxpref.study.simulation import simulate_study
from jaxpref.training.batch_assembly import FoldTables, assemble_batch, build_clip_table, gather_clips
from jaxpref.training.memory_budget import build_batchers
from jaxpref.training.settings import Settings
from jaxpref.weights.encoder_init import EncoderInit
from tests.support import make_music, write_audio_file


@pytest.fixture(scope="module")
def study():
    return simulate_study()


@pytest.mark.parametrize(
    ("name", "pair_count"), [("separated-vocals", 3494), ("neural-speech", 3102), ("binaural-scenes", 983)]
)
def test_ratings_give_the_published_number_of_pairs(third_party_data, name, pair_count):
    assert len(convert_ratings_to_answers(read_ratings(third_party_data / name / "ratings.csv"))) == pair_count


def test_simulated_study_has_the_dimensions_of_the_published_one(study):
    assert (len(study.clips), len(study.listeners), len(set(study.groups))) == (70, 23, 14)
    assert study.simulated and 1900 < len(study.pairs) < 2200


@pytest.mark.parametrize("fold_unit", ["listener", "item"])
def test_folds_test_each_answer_once_without_leakage(study, fold_unit):
    splits = [split_answers(study, fold, fold_unit) for fold in range(1, 8)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(study.pairs)))
    unit_indices = study.listener_indices if fold_unit == "listener" else study.items[study.pairs[:, 0]]
    for split, next_split in zip(splits, splits[1:] + splits[:1], strict=True):
        assert sum(len(set(unit_indices[answer_indices])) for answer_indices in split) == len(set(unit_indices))
        np.testing.assert_array_equal(split.validation, next_split.test)
    assert np.argmin(study.listeners[:, 0]) in study.listener_indices[splits[0].test]


def test_majority_vote_matches_a_worked_example(study):
    pairs = np.array([[0, 1], [0, 1], [1, 0], [2, 3], [3, 2], [0, 1], [1, 0], [2, 3], [4, 5]])
    split = Split(np.arange(5), np.arange(0), np.arange(5, 9))
    assert evaluate_majority_vote(replace(study, pairs=pairs), split).tolist() == [1, 0, 0.5, 0.5]


@given(st.integers(2, 80), st.sampled_from([None, 3]), st.booleans(), st.sampled_from([1, 3, 4]))
def test_batches_contain_every_answer_once_with_the_matching_clips(
    study, batch_size, group_count, is_listener_dependent, device_count
):
    batcher, answers = (
        Batcher(study, batch_size, group_count, is_listener_dependent, device_count),
        np.arange(0, 1900, 7),
    )
    for batches in (
        batcher.plan_shuffled_batches(answers, np.random.default_rng(0)),
        batcher.plan_ordered_batches(answers),
    ):
        assert sorted(np.concatenate(batches)) == list(answers)
        for batch_answers in batches[:: len(batches) // 3]:
            indices = batcher.index_answers(batch_answers)
            assert len(indices.clip_indices) % device_count == len(indices.listener_indices) % device_count == 0
            answer_mask = indices.listener_indices != PADDING_INDEX
            used_indices = indices.encoder_indices[:, answer_mask]
            np.testing.assert_array_equal(indices.clip_indices[used_indices], study.pairs[batch_answers].T)
            np.testing.assert_array_equal(indices.listener_indices[answer_mask], study.listener_indices[batch_answers])
            if is_listener_dependent:
                assert (indices.input_listener_indices[used_indices] == study.listener_indices[batch_answers]).all()


@jax.jit(static_argnums=3)
def assemble_on_device(clips, tables, indices, length, excerpt_key):
    return assemble_batch(gather_clips(clips, indices.clip_indices, length, excerpt_key), indices, tables, None)


def assemble_answers(batcher, answers, excerpt_seed):
    study, indices = batcher.study, batcher.index_answers(answers)
    clips = build_clip_table(study, np.arange(len(study.clips)), study.frame_counts.sum())
    length, excerpt_key = batcher.get_padded_length(indices), jax.random.key(excerpt_seed)
    return jax.device_get(assemble_on_device(clips, FoldTables(study.listeners, None), indices, length, excerpt_key))


def test_assembled_batch_has_the_clips_and_listeners_of_its_answers(study):
    study = replace(study, clips=[np.full((16 + 3 * n, 64), n, np.float32) for n in range(70)])
    answers = np.arange(0, 1900, 70)
    encoder_inputs, head_inputs = assemble_answers(Batcher(study, 40, None, True, 3), answers, 0)
    used_indices, expected_clips = head_inputs.encoder_index[head_inputs.weight > 0], study.pairs[answers].T.ravel()
    frame_counts = encoder_inputs.frame_counts[used_indices]
    np.testing.assert_array_equal(frame_counts, 16 + 3 * expected_clips)
    for frame_indices in (0, frame_counts - 1):
        np.testing.assert_array_equal(encoder_inputs.mel[used_indices, frame_indices, 0], expected_clips)
    for listeners in (encoder_inputs.listener[used_indices], head_inputs.listener[head_inputs.weight > 0]):
        np.testing.assert_array_equal(listeners, study.listeners[np.tile(study.listener_indices[answers], 2)])


@pytest.mark.parametrize("variant", ["ao", "as_e", "as_p"])
def test_long_clips_are_cropped_for_training_but_not_for_evaluation(study, variant):
    ramp = np.broadcast_to(np.arange(6000, dtype=np.float32)[:, None], (6000, 64))
    long_study, answers = replace(study, clips=[ramp] * 70), np.arange(0, 1900, 40)
    batchers = build_batchers(long_study, Settings(variant, step_seconds=100), 1)
    batch_answers = batchers.training.plan_shuffled_batches(answers, np.random.default_rng(0))[0]
    (encoder_inputs, head_inputs), (reseeded_inputs, _) = (
        assemble_answers(batchers.training, batch_answers, seed) for seed in (1, 2)
    )
    assert encoder_inputs.mel[..., 0].size <= 10_000 and (encoder_inputs.mel != reseeded_inputs.mel).any()
    np.testing.assert_array_equal(*encoder_inputs.mel[head_inputs.encoder_index, 0, 0].reshape(2, -1))
    assert (np.diff(encoder_inputs.mel[head_inputs.encoder_index], axis=1) == 1).all()
    evaluation_batcher = batchers.encoding or batchers.scoring
    assert (evaluation_batcher.input_slot_count, evaluation_batcher.max_frame_count) == (2, 6000)
    assert build_batchers(study, Settings(variant, step_seconds=100), 1).training.excerpt_frame_count is None


def test_oversized_step_is_rejected_before_any_file_is_created(study, tmp_path):
    oversized_study = replace(study, clips=[np.broadcast_to(np.float32(0), (10**8, 64))] * 70)
    for settings, message_pattern in ((Settings(), "GB of memory"), (Settings(step_seconds=5), "lower --batch_size")):
        with pytest.raises(InputError, match=message_pattern):
            train_model(oversized_study, settings, EncoderInit(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_clip_has_one_reference_and_copies_of_a_reference_are_one_item(tmp_path):
    for name, seed in zip("abcdefrst", (1, 2, 3, 4, 5, 6, 7, 7, 8), strict=True):
        write_audio_file(tmp_path / f"{name}.wav", make_music(0.5, seed), subtype="PCM_16")
    table = "listener,audio_a,audio_b,score,Reference\np,a.wav,b.wav,1,r.wav\nq,a.wav,b.wav,1,\np,c.wav,d.wav,1,s.wav\n"
    (tmp_path / "answers.csv").write_text(table + "p,e.wav,f.wav,5,t.wav")
    study = load_study(tmp_path, need_references=True)
    assert "".join(reference.stem for reference, _ in study.reference_pairs) == "rrsstt"
    assert study.items.tolist() == [0, 0, 0, 0, 1, 1]
    for last_row, message_pattern in (
        ("p,e.wav,f.wav,5,N/A", "the original of f.wav"),
        ("p,a.wav,f.wav,5,t.wav", "another"),
    ):
        (tmp_path / "answers.csv").write_text(table + last_row)
        assert not load_study(tmp_path).reference_pairs
        with pytest.raises(InputError, match=f"line 5.*{message_pattern}"):
            load_study(tmp_path, need_references=True)


def test_condition_means_match_a_worked_example(study):
    pairs = np.array([[0, 1], [0, 1], [1, 0], [2, 3], [3, 2], [2, 4], [4, 3]])
    study_with_conditions = replace(study, pairs=pairs, conditions=("x", "y", "x", "y", "z"))
    assert evaluate_condition_means(
        study_with_conditions, Split(np.arange(3), np.arange(0), np.arange(3, 7))
    ).tolist() == [1, 0, 1, 1]


def test_unknown_and_unused_listener_fields_have_no_effect(study):
    scaling = fit_scaling(study.listeners, FIELD_SUBSETS["age_gender"])
    values = np.asarray(standardise_listeners(np.vstack([study.listeners, np.full(6, np.nan)]), scaling))
    np.testing.assert_allclose(values[:-1].std(axis=0), [1, 1, 0, 0, 0, 0], atol=1e-5)
    assert not values[-1].any()


def test_listeners_without_headphone_specifications_are_dropped(tmp_path):
    for name in "ab":
        write_audio_file(tmp_path / f"{name}.wav", make_music(0.5))
    (tmp_path / "Answers.csv").write_text(
        "listener,audio_a,audio_b,score\nP,a.wav,b.wav,1\nq,a.wav,b.wav,5\nr,a.wav,b.wav,3"
    )
    (tmp_path / "listeners.csv").write_text("listener,impedance (ohm),freq_low,freq_high (kHz)\np,32,20,18\nq,,20,N/A")
    study = load_study(tmp_path)
    assert study.dropped_listeners == ("q",) and study.pairs.tolist() == [[0, 1]] and study.listeners[0, 4] == 18_000
    assert len(load_study(tmp_path, keep_listeners=True).pairs) == 2
    with pytest.raises(InputError, match="at least 7 listeners"):
        split_answers(study, 1)


def read_listener_ages(directory, answer_listeners, listener_rows=None):
    """Writes a study's tables, and returns each listener's age as a string.

    Both table arguments are space-separated entries of `name` or `name,age`.
    """
    rows = "".join(f"a,b,5,{listener}\n" for listener in answer_listeners.split())
    (directory / "answers.csv").write_text("audio_a,audio_b,score,listener,age\n" + rows)
    if listener_rows:
        (directory / "listeners.csv").write_text("listener,age\n" + listener_rows.replace(" ", "\n"))
    answers, listeners = find_tables(directory, RatingOptions())
    return {name: str(values[0]) for name, values in describe_listeners(read_answers(answers), listeners).items()}


def test_ids_match_across_tables_without_their_leading_zeros(tmp_path, capsys):
    ages_by_listener = read_listener_ages(tmp_path, "01 10 P2 3 q", "1,21 10,30 p02,22 3.0,23")
    assert ages_by_listener == {"01": "21.0", "10": "30.0", "p2": "22.0", "3": "23.0", "q": "nan"}
    assert "no row for q" in capsys.readouterr().err
    assert read_listener_ages(tmp_path, "01 1", "1,21 01,40") == {"01": "40.0", "1": "21.0"}
    for answer_listeners, listener_rows in (("01 1", "1,21"), ("1", "01,21 001,40")):
        with pytest.raises(InputError, match="one listener or several"):
            read_listener_ages(tmp_path, answer_listeners, listener_rows)


def test_a_listener_may_be_described_on_any_one_answer(tmp_path):
    assert read_listener_ages(tmp_path, "p,30 p q q,40") == {"p": "30.0", "q": "40.0"}
    with pytest.raises(InputError, match="line 3.*another `age`"):
        read_listener_ages(tmp_path, "p,30 p,40")


def test_xlsx_listener_table_is_read_and_xls_is_rejected(tmp_path):
    (tmp_path / "listeners.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(InputError, match="save it as"):
        read_listener_ages(tmp_path, "01")
    workbook = openpyxl.Workbook()
    for row in (["listener", "age"], [1, 30]):
        workbook.active.append(row)
    workbook.save(tmp_path / "Listeners.xlsx")
    assert read_listener_ages(tmp_path, "01") == {"01": "30.0"}


@pytest.mark.parametrize(
    ("file_names", "selected_name", "ignored_names"),
    [
        ("answers.xlsx ~$answers.xlsx README.txt", "answers.xlsx", ""),
        ("answers.csv answers.xlsx participants.ods", "answers.csv", "answers.xlsx, participants.ods"),
        ("paired_comparison.csv mushra.csv", "mushra.csv", "paired_comparison.csv"),
        ("my_test.csv listeners.csv", "my_test.csv", ""),
    ],
)
def test_every_ignored_table_is_reported(tmp_path, capsys, file_names, selected_name, ignored_names):
    for name in file_names.split():
        (tmp_path / name).touch()
    assert find_tables(tmp_path, RatingOptions())[0].name == selected_name
    assert capsys.readouterr().err.partition("and not ")[2].strip() == ignored_names


def test_dropping_every_listener_is_an_error(tmp_path):
    header = "listener,audio_a,audio_b,score,impedance,freq_low,sensitivity\n"
    (tmp_path / "answers.csv").write_text(header + "p,a,b,1,32,,\nq,a,b,5,,20,\nr,a,b,5,,,100")
    with pytest.raises(InputError, match="--keep_listeners"):
        load_study(tmp_path)
