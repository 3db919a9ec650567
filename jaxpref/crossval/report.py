"""The Markdown report of a cross-validation: the paper's tables, paired differences and calibration."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from jaxpeaq.report.intervals import estimate_clustered_mean
from jaxpeaq.report.markdown import format_markdown_table
from jaxpref.crossval.arms import Arm, ArmResult
from jaxpref.crossval.baselines import Baselines
from jaxpref.model.preference import VARIANTS
from jaxpref.study.folds import compute_correctness

REPORT_TITLE = "# Cross-validation\n"


class Calibration(NamedTuple):
    """A reliability diagram. Each array has one value for each non-empty confidence bin."""

    confidence: np.ndarray
    accuracy: np.ndarray
    answer_fraction: np.ndarray

    @property
    def expected_error(self) -> float:
        """The expected calibration error."""
        return float(np.sum(self.answer_fraction * np.abs(self.confidence - self.accuracy)))


def compute_calibration(log_odds: np.ndarray) -> Calibration:
    """Groups predictions into confidence bins of width 0.05.

    Args:
        log_odds: any shape; the predicted log-odds of each observed answer.

    Returns:
        The mean confidence, the accuracy and the fraction of answers in each bin.
    """
    confidence, correctness = expit(np.abs(log_odds)).ravel(), compute_correctness(log_odds).ravel()
    bin_indices = np.unique(np.minimum(confidence * 20, 19).astype(int), return_inverse=True)[1]
    answer_counts = np.bincount(bin_indices)
    return Calibration(
        np.bincount(bin_indices, confidence) / answer_counts,
        np.bincount(bin_indices, correctness) / answer_counts,
        answer_counts / answer_counts.sum(),
    )


def select_variant_results(results: dict[Arm, ArmResult]) -> dict[str, ArmResult]:
    """Returns the `results` of the arms that use all listener fields, by variant label, such as "A+S-L"."""
    return {VARIANTS[arm.variant]: result for arm, result in results.items() if arm.fields == "all"}


def _format_accuracy_table(results: dict[str, ArmResult], baselines: Baselines) -> str:
    """Tabulates each fold's mean and standard deviation over seeds. The overall row weights all answers equally."""
    columns = [compute_correctness(result.log_odds) for result in results.values()]
    columns += [correctness[None] for correctness in baselines.correctness.values()]
    rows = []
    for fold in np.unique(baselines.folds):
        test_mask = baselines.folds == fold
        seed_accuracies = [column[:, test_mask].mean(axis=1) for column in columns]
        cells = [f"{values.mean():.4f}" + f" ± {values.std():.4f}" * (len(values) > 1) for values in seed_accuracies]
        rows.append([f"{fold} ({test_mask.sum()})", *cells])
    rows.append([f"overall ({len(baselines.folds)})", *(f"{column.mean():.4f}" for column in columns)])
    return format_markdown_table(["fold (questions)", *results, *baselines.correctness], rows)


def _format_differences_table(results: dict[str, ArmResult], baselines: Baselines) -> str:
    correctness = baselines.correctness | {
        name: compute_correctness(result.log_odds).mean(axis=0) for name, result in results.items()
    }
    rows = []
    for control, candidate in combinations(correctness, 2):
        if candidate in results:
            gain, low, high = estimate_clustered_mean(correctness[candidate] - correctness[control], baselines.unit_ids)
            rows.append([f"{candidate} - {control}", f"{gain:+.4f}", f"{low:+.4f} to {high:+.4f}"])
    header = ["difference", "accuracy", f"95% interval over {baselines.unit_name}s"]
    return format_markdown_table(header, rows) if rows else "There is nothing to compare with."


def _format_calibration_table(results: dict[str, ArmResult]) -> str:
    rows = [
        [name, f"{compute_calibration(log_odds).expected_error:.4f}", f"{np.mean(expit(-log_odds) ** 2):.4f}"]
        for name, (log_odds, _) in results.items()
    ]
    return format_markdown_table(["variant", "expected calibration error", "Brier score"], rows)


def format_report(results: dict[Arm, ArmResult], baselines: Baselines, description: str) -> str:
    """Formats the report.

    Args:
        results: of every arm.
        baselines: on the same test answers, in the same order.
        description: the paragraph below the title.

    Returns:
        Markdown that starts with `REPORT_TITLE`.
    """
    variant_results = select_variant_results(results)
    subset_results = {arm.fields: result for arm, result in results.items() if arm.variant == "as_l"}
    accuracy_table = _format_accuracy_table(variant_results, baselines)
    subset_table = "Not run: it needs A+S-L, listener information and --subsets."
    if len(subset_results) > 1:
        subset_table = _format_accuracy_table(subset_results, baselines)
    sections = {
        "Table 1: test accuracy": "\n\n".join([accuracy_table, *baselines.remarks]),
        "Table 2: A+S-L by listener information": subset_table,
        "Differences": _format_differences_table(variant_results, baselines),
        "Calibration": _format_calibration_table(variant_results),
    }
    body = "".join(f"\n## {title}\n\n{table}\n" for title, table in sections.items())
    return f"{REPORT_TITLE}\n{description}\n{body}"
