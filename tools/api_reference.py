"""The generator of docs/api.md, from the docstrings of the packages' public names.

python -m tools.api_reference
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxpeaq
import jaxpref
from jaxpeaq.metrics import MeanGrades
from jaxpeaq.scoring.arrays import Timing
from jaxpref.inference import Judge
from jaxpref.model.predictor import Predictor

PAGE_PATH = Path(__file__).parent.parent / "docs" / "api.md"
_PAGE_HEADER = """# Python reference

`python -m tools.api_reference` writes this page from the docstrings, so edit those. [Reading a score](scores.md)
explains the scales, and [MOVs](movs.md) lists the features."""
# Types that are not exported, by the public name that returns them.
_RESULT_TYPES = {"jaxpeaq.align": Timing, "jaxpref.load": Judge, "jaxpref.TrainedModel": Predictor}
_CLASSES_WITH_PUBLIC_METHODS = (Judge, jaxpref.TrainedModel, Predictor, MeanGrades)  # Others' methods are internal.


def _render_section(match: re.Match[str]) -> str:
    """Returns `Args:` or `Raises:` as a Markdown list, and `Returns:` or `Yields:` as a paragraph."""
    title, body = match[1], textwrap.dedent(match[2]).strip("\n")
    if title in ("Returns", "Yields"):
        return f"**{title}:** {body}"
    return f"**{title}:**\n\n" + re.sub(r"^(\*{0,2}\w+):", r"- `\1`:", body, flags=re.MULTILINE)


def _render_docstring(member: Any) -> str:
    """Returns the docstring as Markdown: doctests become code blocks, and documentation paths become links."""
    text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.getdoc(member) or "", flags=re.MULTILINE)
    text = re.sub(r"^(Args|Raises|Returns|Yields):((?:\n    .+)+)", _render_section, text, flags=re.MULTILINE)
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)


def _render_signature(name: str, member: Any) -> str:
    annotated = inspect.signature(member).parameters.values()
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in annotated if parameter.name != "self"]
    text = str(inspect.Signature(parameters)).replace(repr(jaxpeaq.Listening()), "Listening()")
    return "```python\n" + name + re.sub(r"<class '([\w.]+)'>", r"\1", text) + "\n```"


def _is_public_method(name: str, method: Any) -> bool:
    return name == "__call__" or not (name.startswith("_") or "ScoreRequest" in str(inspect.signature(method)))


def _render_entry(name: str, member: Any) -> Iterator[str]:
    yield f"### {name}"
    if member is MeanGrades:
        yield _render_signature(name, member.__init__)
    elif not inspect.ismodule(member) and (not inspect.isclass(member) or getattr(member, "_field_defaults", None)):
        yield _render_signature(name, member)
    yield _render_docstring(member)
    if inspect.ismodule(member):
        yield from _render_members(member)
    elif member in _CLASSES_WITH_PUBLIC_METHODS:
        for method, function in vars(member).items():
            if inspect.isfunction(function) and _is_public_method(method, function):
                yield from (_render_signature(f"{member.__name__}.{method}", function), _render_docstring(function))
            elif isinstance(function, property) and member is Judge:
                yield f"`Judge.{method}`: {_render_docstring(function)}"
    if member is jaxpeaq.score_batch:  # `metrics` is not in `__all__`, since it loads Flax.
        yield from _render_entry("jaxpeaq.metrics", jaxpeaq.metrics)
    if name in _RESULT_TYPES:
        yield from _render_entry(_RESULT_TYPES[name].__name__, _RESULT_TYPES[name])


def _render_members(module: Any) -> Iterator[str]:
    """Yields an entry for each exported callable or module. Constants are described in the module's docstring."""
    for name in module.__all__:
        if callable(member := getattr(module, name)) or inspect.ismodule(member):
            yield from _render_entry(f"{module.__name__}.{name}", member)


def render_page() -> str:
    """Returns the Markdown text of docs/api.md."""
    parts = [_PAGE_HEADER]
    for package in (jaxpeaq, jaxpref):
        name = package.__name__
        parts += [
            f"## {name}",
            f"```pycon\n>>> import {name}\n```",
            _render_docstring(package),
            *_render_members(package),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
