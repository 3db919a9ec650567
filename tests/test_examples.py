"""The example scripts. rank_for_listener.py needs a trained model, so runs/test_run.py runs it."""

import re
import runpy

from tests.support import PROJECT_ROOT


def run_example(name, capsys):
    """Runs an example script, and returns the ODGs that it prints."""
    runpy.run_path(str(PROJECT_ROOT / "examples" / name), run_name="__main__")
    return [float(grade) for grade in re.findall(r"ODG (\S+)", capsys.readouterr().out)]


def test_batch_scoring_prints_four_descending_grades(capsys):
    grades = run_example("batch_scoring.py", capsys)
    assert len(grades) == 4 and grades == sorted(grades, reverse=True)


def test_metric_in_training_improves(capsys):
    grades = run_example("metric_in_training.py", capsys)
    assert grades[-1] > grades[0] + 0.3


def test_noise_shaping_scores_higher_with_the_perceptual_loss(capsys):
    squared_error_grade, perceptual_grade = run_example("noise_shaping.py", capsys)
    assert perceptual_grade > squared_error_grade + 0.5
