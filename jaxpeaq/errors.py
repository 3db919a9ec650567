"""The exception for invalid input, and the result type of a pair that failed."""

from dataclasses import dataclass
from typing import Any


class InputError(ValueError):
    """A `ValueError` for invalid input. Its message names the input and the cause, and can be shown to users.

    >>> jaxpeaq.odg(reference.T, test.T)
    Traceback (most recent call last):
    jaxpeaq.errors.InputError: reference has shape (96000, 2), but must be [channels, samples]: transpose it
    """


@dataclass(frozen=True)
class FailedResult:
    """The result of a pair that could not be scored."""

    error: str  # names the file and the cause

    def to_columns(self) -> dict[str, Any]:
        return {"error": self.error}
