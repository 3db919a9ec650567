"""The pipeline of launch.fit, from ratings tables to a model file, a cross-validation report and figures."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxpeaq.comparison.screening import find_unreliable_listeners, mark_hidden_reference
from jaxpeaq.errors import InputError
from jaxpeaq.fitting import validation
from jaxpeaq.fitting.designs import Design
from jaxpeaq.fitting.figures import plot_importance, plot_scatter
from jaxpeaq.fitting.stimuli import collect_rated_stimuli
from jaxpeaq.grading.model_file import make_model_record
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.files import encode_json, write_atomically, write_new_file
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpeaq.io.ratings.reading import Rating, read_ratings
from jaxpeaq.report.conditions import plot_ratings
from jaxpeaq.report.figures import check_figure_path
from jaxpeaq.report.markdown import format_markdown_table


def fit_model(
    options_by_table: Mapping[Path, RatingOptions],
    design: Design,
    output_path: Path,
    *,
    figure_directory: Path,
    config_path: Path | None,
    screen: bool,
    overwrite: bool,
    before_writing: Callable[[], object] = lambda: None,
) -> Iterator[str]:
    """Fits and cross-validates a model. The model is written last, so an interrupted fit can be rerun unchanged.

    Args:
        options_by_table: the ratings table of each listening test, with the options to read it.
        design: the model's inputs and members.
        output_path: the model file to write.
        figure_directory: where to write the three figures.
        config_path: a webMUSHRA config, or None to search for it.
        screen: whether to exclude the listeners whom post-screening rejects.
        overwrite: whether to replace an existing model at `output_path`.
        before_writing: called just before the model file is written.

    Yields:
        Each part of the report, as soon as it is computed.
    """
    replaces_model = os.path.lexists(output_path)
    if replaces_model:
        if not overwrite:
            raise InputError(f"{output_path} exists: choose another --output, or pass --overwrite to replace a model")
        load_model(output_path)
    conditions_path, scatter_path, importance_path = (
        figure_directory / f"{output_path.stem}-{name}.png" for name in ("conditions", "scatter", "importance")
    )
    for path in (conditions_path, scatter_path, importance_path):
        check_figure_path(path, "move it, or choose another --figures")

    ratings_by_test = {}
    for name, path in _assign_test_names(list(options_by_table)).items():
        ratings = list(map(mark_hidden_reference, read_ratings(path, config_path, options_by_table[path])))
        rejected = find_unreliable_listeners(ratings) if screen else {}
        if screen:
            yield f"{path}: screening rejects {', '.join(sorted(rejected)) or 'nobody'}"
            yield from (f"  {listener} {' and '.join(reasons)}" for listener, reasons in rejected.items())
            if not any(rating.is_reference or rating.is_anchor for rating in ratings):
                yield f"{path}: it has no hidden reference or anchor to screen by"
        if rejected.keys() == {rating.listener for rating in ratings}:
            raise InputError(f"{path}: screening rejects every listener; check the ratings, or omit --screen")
        ratings_by_test[name] = [rating for rating in ratings if rating.listener not in rejected]
    stimuli = [s for name, ratings in ratings_by_test.items() for s in collect_rated_stimuli(name, ratings)]
    problem = validation.prepare_problem(stimuli, design)
    mapping = problem.tune_and_fit()

    predicted = predicted_by_item = problem.cross_validate_by_item()
    yield _format_accuracy("Items held out", validation.evaluate_predictions(problem, predicted))
    if len(set(problem.test_names)) > 1:
        predicted = problem.cross_validate_by_test()
        yield _format_accuracy("Whole tests held out", validation.evaluate_predictions(problem, predicted))
    uncertainty = validation.estimate_uncertainty(predicted, problem.ratings, problem.test_names, problem.item_indices)
    yield f"\n{uncertainty}"
    plot_ratings(_group_by_condition(ratings_by_test), conditions_path)
    title = f"{len(problem.mov_names)} MOVs"
    plot_scatter(problem.ratings, predicted_by_item, problem.test_names.tolist(), title, scatter_path)
    plot_importance(problem.compute_importance(mapping), importance_path)
    before_writing()
    metadata = {"fitted_on": list(ratings_by_test), "uncertainty": uncertainty._asdict()}
    record = make_model_record(problem.mov_names, mapping) | metadata
    (write_atomically if replaces_model else write_new_file)(output_path, encode_json(record))
    yield f"\nWrote {output_path}, and {output_path.stem}-*.png in {figure_directory}"


def _assign_test_names(table_paths: Sequence[Path]) -> dict[str, Path]:
    """Names each test after its table's directory, or by the table's path if that name is not unique."""
    names = [path.resolve().parent.name for path in table_paths]
    return {name if names.count(name) == 1 else str(path): path for path, name in zip(table_paths, names, strict=True)}


def _format_accuracy(title: str, accuracy_by_test: dict[str, validation.PredictionAccuracy]) -> str:
    rows = [
        [test_name, *("{:.2f} ({:.2f} to {:.2f})".format(*estimate) for estimate in accuracy)]
        for test_name, accuracy in accuracy_by_test.items()
    ]
    if len(rows) > 1:
        rows.append(["mean", *(f"{value:.3f}" for value in np.mean(list(accuracy_by_test.values()), axis=0)[:, 0])])
    table = format_markdown_table(["test", "Pearson", "Spearman", "RMSE"], rows)
    return f"\n{title}, with 95% intervals over items\n\n{table}"


def _group_by_condition(ratings_by_test: dict[str, list[Rating]]) -> dict[str, list[Rating]]:
    ratings_by_condition = defaultdict(list)
    for test_name, ratings in ratings_by_test.items():
        for rating in ratings:
            ratings_by_condition[f"{test_name}: " * (len(ratings_by_test) > 1) + rating.condition].append(rating)
    return ratings_by_condition
