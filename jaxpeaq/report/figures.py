"""Creation and export of Matplotlib figures, without pyplot's global state."""

import base64
import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from jaxpeaq.errors import InputError
from jaxpeaq.io.manifest import check_output, write_output

_CREATOR = "jax-audio-quality"
_CREATOR_FIELDS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
# That metadata field as Matplotlib serialises it.
_SIGNATURES = {
    ".png": f"Software\0{_CREATOR}",
    ".svg": f"<dc:title>{_CREATOR}</dc:title>",
    ".pdf": f"/Creator ({_CREATOR})",
}


def create_figure(width: float, height: float) -> Figure:
    """Creates an empty figure.

    Args:
        width: in inches.
        height: in inches.

    Returns:
        A figure with constrained layout, at 110 dpi.
    """
    return Figure((width, height), dpi=110, layout="constrained")


def escape_mathtext(text: str) -> str:
    """Escapes dollar signs, so that Matplotlib does not parse a label as mathtext.

    Args:
        text: a user-supplied label.

    Returns:
        The escaped label.
    """
    return text.replace("$", r"\$")


def check_figure_path(path: Path, advice: str = "move it, or choose another name") -> None:
    """Raises an `InputError` if saving a figure would replace a foreign or modified file.

    Args:
        path: a PNG, SVG or PDF file.
        advice: the end of the error message.
    """
    if path.suffix.lower() not in _CREATOR_FIELDS:
        raise InputError(f"{path}: a plot's name must end in {', '.join(_CREATOR_FIELDS)}")
    check_output(path, _has_signature, origin=f"drawn by {_CREATOR}", advice=advice)


def _has_signature(path: Path) -> bool:
    return _SIGNATURES[path.suffix.lower()].encode() in path.read_bytes()


def save_figure(figure: Figure, path: Path) -> None:
    """Writes a figure, after `check_figure_path`.

    Args:
        figure: the figure to render.
        path: the output file, whose suffix selects PNG, SVG or PDF.
    """
    check_figure_path(path)
    suffix, buffer = path.suffix.lower(), io.BytesIO()
    figure.savefig(buffer, format=suffix[1:], metadata={_CREATOR_FIELDS[suffix]: _CREATOR})
    write_output(path, buffer.getvalue())


def encode_data_url(figure: Figure) -> str:
    """Renders a figure as SVG for an HTML page.

    Text is left for the browser to render, because it has the glyphs that Matplotlib's font lacks.

    Args:
        figure: the figure to render.

    Returns:
        A base64 `data:` URL.
    """
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": _CREATOR}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Creator": _CREATOR, "Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
