"""Point estimates and their 95% confidence intervals."""

from collections.abc import Callable

import numpy as np

MAX_JACKKNIFE_GROUP_COUNT = 40


def compute_t_quantile(degrees_of_freedom: np.typing.ArrayLike) -> np.ndarray:
    """Computes the 0.975 quantile of Student's t: the half-width of a 95% interval, in standard errors.

    Args:
        degrees_of_freedom: of any shape, and possibly fractional.

    Returns:
        An array of the same shape, with NaN where `degrees_of_freedom` is NaN or below 1.
    """
    from scipy.special import stdtrit  # Deferred: SciPy is slow to import, and many scoring runs need no interval.

    degrees_of_freedom = np.asarray(degrees_of_freedom, float)
    return np.where(degrees_of_freedom >= 1, stdtrit(degrees_of_freedom, 0.975), np.nan)


def compute_pearson(x: np.ndarray, y: np.ndarray, *, default: float = np.nan) -> float:
    """Computes Pearson's correlation coefficient.

    Args:
        x: [observations], not empty.
        y: [observations].
        default: the result if `x` or `y` is constant, for which the coefficient is undefined.

    Returns:
        The coefficient, from -1 to 1, or `default`.
    """
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else default


def estimate_with_jackknife(
    statistic: Callable[[np.ndarray], float], clusters: np.ndarray
) -> tuple[float, float, float]:
    """Estimates a statistic and its 95% interval with the delete-a-cluster jackknife.

    Args:
        statistic: a function of the indices of the rows to include.
        clusters: [rows], the cluster label of each row.

    Returns:
        The statistic of all rows, and the lower and upper bounds. The bounds are NaN for a single cluster.
    """
    cluster_labels, cluster_indices = np.unique(clusters, return_inverse=True)
    groups = assign_jackknife_groups(len(cluster_labels))[cluster_indices]
    value = float(statistic(np.arange(len(clusters))))
    if not groups.any():
        return value, np.nan, np.nan
    replicates = np.array([statistic(np.flatnonzero(groups != group)) for group in np.unique(groups)])
    half_width = float(compute_t_quantile(len(replicates) - 1) * compute_jackknife_error(replicates))
    return value, value - half_width, value + half_width


def estimate_clustered_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float, float]:
    """Estimates the mean of observations that are correlated within clusters.

    Args:
        values: [rows].
        clusters: [rows], the cluster label of each row.

    Returns:
        The mean and the bounds of its 95% interval, as from `estimate_with_jackknife`.
    """
    return estimate_with_jackknife(lambda row_indices: values[row_indices].mean(), clusters)


def compute_mean_and_interval(values: np.typing.ArrayLike) -> tuple[float, float]:
    """Computes a mean and its Student's t interval.

    Args:
        values: [observations], independent.

    Returns:
        The mean, which is NaN for no values, and the half-width of its 95% interval, which is NaN for fewer than two.
    """
    values = np.asarray(values, float)
    if len(values) < 2:
        return float(values[0]) if len(values) else np.nan, np.nan
    return float(values.mean()), float(compute_t_quantile(len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))


def assign_jackknife_groups(unit_count: int, max_group_count: int = MAX_JACKKNIFE_GROUP_COUNT) -> np.ndarray:
    """Assigns sampling units to the groups that a jackknife deletes, with a fixed seed.

    Args:
        unit_count: the number of sampling units.
        max_group_count: the limit on groups. Up to this many units, each is a group by itself.

    Returns:
        int [unit_count], the group index of each unit.
    """
    return np.random.default_rng(0).permutation(unit_count) % max_group_count


def compute_jackknife_error(replicates: np.ndarray) -> np.ndarray:
    """Computes the jackknife standard error.

    With a t quantile it has nominal coverage at five items, where a percentile bootstrap is far too narrow.

    Args:
        replicates: [groups, ...], the estimate with each group deleted.

    Returns:
        [...], or a scalar NaN for fewer than two groups.
    """
    return np.sqrt((len(replicates) - 1) * replicates.var(axis=0)) if len(replicates) > 1 else np.array(np.nan)


def compute_group_means(values: np.typing.ArrayLike, groups: np.typing.ArrayLike) -> np.ndarray:
    """Averages values by group.

    Args:
        values: [rows].
        groups: [rows], the group label of each row.

    Returns:
        [groups], in the sorted order of the labels.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    return np.bincount(group_indices, np.asarray(values, float)) / np.bincount(group_indices)


def compute_crossed_mean_and_interval(
    scores: np.typing.ArrayLike, listeners: np.typing.ArrayLike, items: np.typing.ArrayLike
) -> tuple[float, float]:
    """Computes a mean and its interval under crossed random effects: score = listener effect + item effect + noise.

    The three variances are estimated by the method of moments, so the design may be unbalanced. The degrees of freedom
    are Satterthwaite's. With one listener or one item, the interval is over the other factor alone.

    Args:
        scores: [ratings].
        listeners: [ratings], the listener label of each score.
        items: [ratings], the item label of each score.

    Returns:
        The mean and the half-width of its 95% interval.
    """
    listener_indices, item_indices = (np.unique(labels, return_inverse=True)[1] for labels in (listeners, items))
    cell_keys = listener_indices * (item_indices.max() + 1) + item_indices
    _, representative_rows, cell_indices = np.unique(cell_keys, return_index=True, return_inverse=True)
    # Repeated trials are averaged: they add no information about either effect.
    values, cell_count = compute_group_means(scores, cell_indices), len(representative_rows)
    if not listener_indices.any() or not item_indices.any() or not np.ptp(values):
        return compute_mean_and_interval(values)
    factors = listener_indices[representative_rows], item_indices[representative_rows], np.arange(cell_count)
    group_sizes = [np.bincount(factor).astype(float) for factor in factors]

    def compute_coefficient(a: int, b: int) -> float:
        """Returns the contribution of unit variance in factor `b` to the squared residual sums of `a`'s groups."""
        sizes_a, sizes_b = group_sizes[a][factors[a]], group_sizes[b][factors[b]]
        intersection_sizes = sizes_a if a == b else np.ones(cell_count)
        return (
            intersection_sizes.sum()
            - 2 * sizes_a @ sizes_b / cell_count
            + sizes_a.sum() * sizes_b.sum() / cell_count**2
        )

    squared_sums = np.array([np.sum(np.bincount(factor, values - values.mean()) ** 2) for factor in factors])
    variances = np.linalg.lstsq([[compute_coefficient(a, b) for b in range(3)] for a in range(3)], squared_sums)[0]
    factor_dof = np.array([len(sizes) - 1 for sizes in group_sizes[:2]])  # degrees of freedom
    # The variance of the mean if only listeners, or only items, were resampled.
    one_way_variances = squared_sums[:2] * (factor_dof + 1) / factor_dof / cell_count**2
    variance = max(variances @ [sizes @ sizes for sizes in group_sizes] / cell_count**2, *one_way_variances)
    effective_dof = variance**2 / np.sum(one_way_variances**2 / factor_dof) if one_way_variances.any() else 0
    quantile = compute_t_quantile(np.clip(effective_dof, factor_dof.min(), factor_dof.sum()))
    return float(values.mean()), float(quantile * np.sqrt(variance))
