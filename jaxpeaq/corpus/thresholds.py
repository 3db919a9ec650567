"""The scale of a user's minimum grade."""

from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import ModelSet

MAX_ODG = 0.22


def list_threshold_grades(model_set: ModelSet, threshold: float, flag: str) -> list[str]:
    """Selects the grades that a threshold applies to, or raises an `InputError` if it is on no common scale.

    Args:
        model_set: the models.
        threshold: an ODG, or a value above 0.22 on the scale of `mushra`.
        flag: the threshold's flag, for the error message.

    Returns:
        The name of one grade of each model.
    """
    if -4 <= threshold <= MAX_ODG:
        return [f"{prefix}odg" for prefix, _ in model_set.members]
    if MAX_ODG < threshold <= 100 and all("mushra" in model.grade_names for _, model in model_set.members):
        return model_set.main_grade_names
    raise InputError(f"{flag} must be an ODG from -4 to {MAX_ODG}, or up to 100 if every model gives mushra")
