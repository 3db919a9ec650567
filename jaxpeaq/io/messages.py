"""Informational messages on standard error, and lists of names for messages."""

import sys
from collections.abc import Iterable


def print_note(text: str) -> None:
    """Prints a line with the prefix "note: " on standard error.

    Args:
        text: the message.
    """
    print(f"note: {text}", file=sys.stderr)


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Formats distinct names in sorted order.

    Args:
        names: the names, which may repeat.
        max_count: the maximum number to list.

    Returns:
        A comma-separated list, followed by the number of omitted names, if any.
    """
    sorted_names = sorted(set(names))
    return ", ".join(sorted_names[:max_count]) + f" and {len(sorted_names) - max_count} more" * (
        len(sorted_names) > max_count
    )
