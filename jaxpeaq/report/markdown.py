"""Markdown formatting."""

import re


def escape_markdown(text: str) -> str:
    """Escapes text for a table cell or a paragraph.

    Args:
        text: a user-supplied name.

    Returns:
        One line, in which no character starts inline markup or HTML, or ends the cell.
    """
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Formats a Markdown table. Cells are not escaped.

    Args:
        header: the column names.
        rows: the cells of each row.

    Returns:
        The table, without a trailing newline.
    """
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
