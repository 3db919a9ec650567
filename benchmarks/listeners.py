"""Leave-one-test-out agreement with listeners, from files to guarded scores, compared with the 2f-model's.

python -m benchmarks.listeners --ratings=TABLE,TABLE[,TABLE...] --output=DIR [--movs=ensemble]

Each test is scored by a model fitted on the other tests, which is saved as DIR/without-TEST.json.
"""

from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.measurement import print_table
from jaxpeaq.comparison.screening import mark_hidden_reference
from jaxpeaq.fitting.designs import DESIGNS
from jaxpeaq.fitting.stimuli import Stimulus, collect_rated_stimuli
from jaxpeaq.fitting.validation import prepare_problem
from jaxpeaq.grading.model_file import make_model_record
from jaxpeaq.grading.registry import ModelLike, load_model
from jaxpeaq.io.files import write_json
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, expect_scored

_RATINGS = flags.DEFINE_list(
    "ratings", None, "Ratings tables, each in a directory named after its test.", required=True
)
_MOVS = flags.DEFINE_enum("movs", "ensemble", list(DESIGNS), "The model to fit, as in launch.fit.")
_OUTPUT = flags.DEFINE_string("output", None, "The output directory for the models.", required=True)


def _measure_agreement(stimuli: list[Stimulus], model: ModelLike) -> list[float]:
    """Returns the Pearson correlation, RMSE and mean error of `model`'s scores against the mean ratings."""
    results = score_pairs([stimulus.files for stimulus in stimuli], Options(load_model(model)))
    scores = np.array([expect_scored(result).scores["mushra"] for result in results])
    ratings = np.array([stimulus.rating for stimulus in stimuli])
    return [np.corrcoef(scores, ratings)[0, 1], np.sqrt(np.mean((scores - ratings) ** 2)), np.mean(scores - ratings)]


def main(_: list[str]) -> None:
    tables = {path.resolve().parent.name: path for path in map(Path, _RATINGS.value)}
    tests = {
        name: collect_rated_stimuli(name, list(map(mark_hidden_reference, read_ratings(path))))
        for name, path in tables.items()
    }
    problem, statistics = prepare_problem([s for stimuli in tests.values() for s in stimuli], DESIGNS[_MOVS.value]), {}
    for name, stimuli in tests.items():
        model = Path(_OUTPUT.value) / f"without-{name}.json"
        record = make_model_record(
            problem.mov_names, problem.tune_and_fit(problem.item_indices[problem.test_names == name])
        )
        write_json(model, record | {"fitted_on": [other for other in tests if other != name]})
        statistics[name] = [*_measure_agreement(stimuli, model), *_measure_agreement(stimuli, "two_f")]
    statistics["mean"] = np.mean(list(statistics.values()), axis=0).tolist()
    header = [
        f"{model}: {statistic}" for model in (_MOVS.value, "two_f") for statistic in ("Pearson", "RMSE", "mean error")
    ]
    print_table(
        "Each test held out",
        ["test", *header],
        [[name, *(f"{x:.3f}" for x in row)] for name, row in statistics.items()],
    )


if __name__ == "__main__":
    app.run(main)
