"""The records of a comparison.

Field names are the keys of the JSON output, so they must not change. `low` and `high` are the bounds of a 95%
interval. An integer field with a plural name, such as `items`, is a count. NaN is written as null.
"""

from typing import NamedTuple

import numpy as np

from jaxpeaq.comparison.curves import BdRate, TargetBitrate
from jaxpeaq.comparison.differences import PairedDifference


class ConditionSummary(NamedTuple):
    name: str
    codec: str | None
    kbps: float  # nominal
    mean: float
    low: float
    high: float
    items: int
    failed: int  # the number of rows without a score
    rank: int | None  # from 1. None if the condition has no score, or is the reference, or the score cannot rank.
    actual_kbps: float  # the mean measured bit rate
    saturated: bool


class CurvePoint(NamedTuple):
    condition: str
    kbps: float
    mean: float
    low: float
    high: float


class RateQualityCurve(NamedTuple):
    codec: str
    measured: bool  # Whether the bit rates are measured, as opposed to nominal.
    items: int
    points: list[CurvePoint]


class WorstPair(NamedTuple):
    item: str
    condition: str
    score: float  # of the entire pair
    worst_at: float  # seconds
    warnings: str


class WarningSummary(NamedTuple):
    code: str
    meaning: str
    rows: int
    conditions: list[str]


class FailedRow(NamedTuple):
    item: str
    condition: str
    error: str


class Correlation(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class ColumnAgreement(NamedTuple):
    column: str
    stimuli: int
    items: int
    pearson: Correlation
    spearman: Correlation
    within_items: Correlation  # Pearson's, after subtracting each item's mean from the scores and the ratings


class RejectedListener(NamedTuple):
    listener: str
    reasons: list[str]


class RatingsSummary(NamedTuple):
    agreement: list[ColumnAgreement]
    rejected: list[RejectedListener]
    rejected_left_out: bool
    screenable: bool  # The test has a hidden reference or an anchor.
    listeners: int
    unmatched: int  # the number of rated stimuli that have no row in the score table


class Disagreement(NamedTuple):
    """Another measure's BD-rate of `b` against `a`; or, if `percent` is NaN, its best condition `b` instead of `a`."""

    column: str
    a: str
    b: str
    percent: float


class ConditionChange(NamedTuple):
    """A condition's means in the baseline and in a later table, over their common items."""

    table: str
    condition: str
    column: str
    before: float
    after: float
    change: float
    low: float
    high: float
    items: int
    saturated: bool  # in the baseline


class Regression(NamedTuple):
    table: str
    kind: str  # mean, item, missing or failed
    item: str | None
    condition: str
    column: str | None = None
    before: float = np.nan
    after: float = np.nan
    limit: float = np.nan
    error: str = ""


class RegressionCheck(NamedTuple):
    baseline: str
    max_regression: float
    passed: bool
    changes: list[ConditionChange]
    offenders: list[Regression]
    notes: list[str]


class ItemScores(NamedTuple):
    conditions: list[str]
    items: list[str]
    scores: list[list[float]]  # [items, conditions]


class EncoderVersion(NamedTuple):
    codec: str
    encoder: str


class ComparisonReport(NamedTuple):
    verdict: str  # the conclusion
    table: str
    column: str
    lower_is_better: bool
    rows: int
    failed: int
    items: int
    conditions: list[ConditionSummary]
    differences: list[PairedDifference]
    curves: list[RateQualityCurve]
    bd_rate: list[BdRate]
    target: float | None
    rate_at_target: list[TargetBitrate]
    ratings: RatingsSummary | None
    worst: list[WorstPair]
    warnings: list[WarningSummary]
    failures: list[FailedRow]
    notes: list[str]
    disagreements: list[Disagreement]
    regression: RegressionCheck | None
    by_item: ItemScores
    encoders: list[EncoderVersion]
    choices: tuple[tuple, ...] = ()  # for pairwise answers, each score column's accuracy, which launch.compare adds
