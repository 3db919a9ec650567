"""The result of a pair, from the outputs of its candidate alignments."""

import math
from itertools import batched
from typing import NamedTuple

import numpy as np

from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.constants import HOP_SAMPLES, LEVEL_ERROR_KEY, SAMPLE_RATE
from jaxpeaq.grading.model_set import WORST_FRAME_KEY, ModelSet
from jaxpeaq.grading.timeline import WINDOW_FRAMES
from jaxpeaq.grading.warnings import ANALYSIS_WARNINGS, MIN_GUARD_SHIFT_ODG
from jaxpeaq.scoring.executor import StreamOutputs
from jaxpeaq.scoring.messages import Candidate, LevelTrial, PreparedPair
from jaxpeaq.scoring.records import Options, Scored

_LOWEST_MUSHRA_GRADES = {"mushra": 0.0, "odg": -4.0}
_LOWEST_ITU_GRADES = {
    "odg": -3.98,
    "di": -10.0,
}  # The index is unbounded. At -10, the ODG is at its minimum.
# The gain in ODG that resampling by a fraction must bring, and what ambiguous drift or jumps must add to that.
_MIN_FRACTIONAL_DELAY_GAIN, _MIN_WARP_GAIN = 0.05, 0.05


class Trial(NamedTuple):
    candidate: Candidate
    outputs: StreamOutputs


class _Member(NamedTuple):
    odg_index: int
    columns: list[tuple[str, int]]  # the names of one model's outputs, and their indices


class ResultBuilder:
    def __init__(self, options: Options):
        self._options, model_set = options, options.model_set
        self._indices = column_indices = {name: index for index, name in enumerate(model_set.output_names)}
        self._members: list[_Member] = []
        self._lowest_grades: dict[str, float] = {}
        for prefix, model in model_set.members:
            member = ModelSet(((prefix, model),))
            columns = [(name, column_indices[name]) for name in (*member.grade_names, *member.detail_names)]
            self._members.append(_Member(column_indices[f"{prefix}odg"], columns))
            lowest_grades = _LOWEST_MUSHRA_GRADES if "mushra" in model.grade_names else _LOWEST_ITU_GRADES
            self._lowest_grades |= {prefix + name: grade for name, grade in lowest_grades.items()}
        # Matching makes the result independent of the test's level, so there is no level error to guard or report.
        self._is_level_matched = options.match_gain or options.match_response
        codes = (code for code in ANALYSIS_WARNINGS if code != "level" or not self._is_level_matched)
        self._warning_columns = [(code, column_indices[code]) for code in codes]

    def list_level_trials(self, trials: list[Trial]) -> tuple[LevelTrial, ...]:
        """Returns the alignments that need the level guard's passes.

        The guard only lowers grades, so none do unless the best candidate of some model has a level error.
        """
        if not any(map(self._get_level_trial, self._select_trials(trials))):
            return ()
        return tuple(dict.fromkeys(filter(None, map(self._get_level_trial, trials))))

    def _select_trials(self, trials: list[Trial]) -> list[Trial]:
        """Returns the best candidate for each model, so that its scores are those that it would have alone."""
        return [_select_trial(trials, member.odg_index) for member in self._members]

    def _get_level_trial(self, trial: Trial) -> LevelTrial | None:
        time_map, level_error_db = trial.candidate.time_map, trial.outputs.totals[self._indices[LEVEL_ERROR_KEY]]
        is_needed = level_error_db and time_map.matched and not self._is_level_matched
        return LevelTrial(time_map, level_error_db) if is_needed else None

    def build_result(
        self, trials: list[Trial], warnings: tuple[str, ...], level_outputs: list[StreamOutputs]
    ) -> Scored:
        """Returns the scores, with the timing and the warnings of the first model's candidate.

        Args:
            trials: from `list_measurable_trials`, and at least one.
            warnings: from decoding.
            level_outputs: two for each of `list_level_trials(trials)`.
        """
        if level_outputs:
            passes = dict(zip(self.list_level_trials(trials), batched(level_outputs, 2), strict=True))
            trials = [
                self._apply_level_guard(t, passes[key]) if (key := self._get_level_trial(t)) else t for t in trials
            ]
        trials = self._select_trials(trials)
        scores = {
            name: trial.outputs.totals[index]
            for trial, member in zip(trials, self._members, strict=True)
            for name, index in member.columns
        }
        candidate, (totals, timeline_blocks) = trials[0]
        time_map = candidate.time_map
        timeline = self._build_timeline(candidate, timeline_blocks) if self._options.timeline else None
        warnings = time_map.warnings + warnings
        gain_db = 20 * math.log10(candidate.gain) if self._options.match_gain else None
        worst_at = round(
            (candidate.start_sample + (totals[self._indices[WORST_FRAME_KEY]] + 1) * HOP_SAMPLES) / SAMPLE_RATE, 2
        )
        if not time_map.matched:
            return Scored(scores | self._lowest_grades, None, None, worst_at, gain_db, warnings, timeline, time_map)
        warnings += tuple(code for code, index in self._warning_columns if totals[index])
        delay, drift_ppm = round(time_map.delay * SAMPLE_RATE / time_map.sample_rate), round(time_map.drift * 1e6, 2)
        return Scored(scores, delay, drift_ppm, worst_at, gain_db, warnings, timeline, time_map)

    def _apply_level_guard(self, trial: Trial, passes: tuple[StreamOutputs, ...]) -> Trial:
        """Lowers each grade to the lowest of any pass. A pass that cannot be measured is ignored."""
        all_totals = np.array([outputs.totals for outputs in (trial.outputs, *passes)])
        totals, lowest = all_totals[0].copy(), np.fmin.reduce(all_totals)
        grade_indices = [self._indices[name] for name in self._options.model_set.grade_names]
        totals[grade_indices] = lowest[grade_indices]
        odg_shift = max(all_totals[0, member.odg_index] - lowest[member.odg_index] for member in self._members)
        totals[self._indices["guarded"]] += odg_shift > MIN_GUARD_SHIFT_ODG
        totals[self._indices["saturated"]] = np.fmax.reduce(all_totals[:, self._indices["saturated"]])
        blocks = zip(*(outputs.timeline_blocks for outputs in (trial.outputs, *passes)), strict=True)
        timeline_blocks = [np.minimum(block[0], np.fmin.reduce(block)) for block in blocks]
        return Trial(trial.candidate, StreamOutputs(totals.tolist(), timeline_blocks))

    def _build_timeline(self, candidate: Candidate, blocks: list[np.ndarray]) -> dict[str, list[float | None]]:
        edges = np.append(np.arange(0, candidate.sample_count, WINDOW_FRAMES * HOP_SAMPLES), candidate.sample_count)
        seconds = np.round((candidate.start_sample + edges) / SAMPLE_RATE, 3).tolist()
        names = self._options.model_set.timeline_names
        grades = np.hstack([block.reshape(len(names), -1) for block in blocks])[:, : len(edges) - 1].tolist()
        rounded = ([None if math.isnan(grade) else round(grade, 3) for grade in row] for row in grades)
        return {"start": seconds[:-1], "end": seconds[1:], **dict(zip(names, rounded, strict=True))}


def list_measurable_trials(pair: PreparedPair, outputs: list[StreamOutputs]) -> list[Trial]:
    """Pairs each candidate with its outputs.

    Args:
        pair: from a worker.
        outputs: one for each of the pair's candidates.

    Returns:
        The trials whose outputs are all finite, simplest first.
    """
    return [trial for trial in map(Trial, pair.candidates, outputs) if math.isfinite(sum(trial.outputs.totals))]


def _select_trial(trials: list[Trial], odg_index: int) -> Trial:
    """Of equal trials, returns the first, which is the simplest."""
    if len(trials) == 1:
        return trials[0]
    return max(trials, key=lambda trial: trial[1].totals[odg_index] + _compute_simplicity_bonus(trial[0].time_map))


def _compute_simplicity_bonus(time_map: TimeMap) -> float:
    return _MIN_WARP_GAIN * time_map.is_constant + _MIN_FRACTIONAL_DELAY_GAIN * time_map.is_integer_delay
