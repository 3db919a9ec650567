"""webMUSHRA configs: the search for one by `testId`, and its pages with their audio files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jaxpeaq.errors import InputError
from jaxpeaq.io.ratings.webmushra_yaml import YamlNumber, read_yaml
from jaxpeaq.io.tables.text import normalize_name

MAX_PAGES = 10_000
# The browser generates these anchors from the reference.
_GENERATED_ANCHOR_SETTINGS = {"anchor35": "createAnchor35", "anchor70": "createAnchor70"}
RESERVED_STIMULI = ("reference", *_GENERATED_ANCHOR_SETTINGS)


class MissingConfigError(InputError):
    """No config near the results has their `testId`."""


def _format_as_result(name: Any) -> str:
    return name.result_text if isinstance(name, YamlNumber) else name if isinstance(name, str) else ""


@dataclass(frozen=True, eq=False)
class Page:
    """A page that has a reference and stimuli, from the config file at `config`."""

    config: Path
    settings: dict[Any, Any]
    item: str  # its id, with a sequence number if an earlier page has the same id

    def get_text(self, key: str) -> str:
        """Reads a setting.

        Args:
            key: its name.

        Returns:
            Its value, or "" if it is missing or not a string.
        """
        value = self.settings.get(key)
        return value if isinstance(value, str) else ""

    @cached_property
    def files(self) -> dict[str, Path]:
        """The audio path of each stimulus by name, including "reference"."""
        files = {"reference": self.settings["reference"], **self.settings["stimuli"]}
        return {name: _resolve_audio_path(self.config, file) for name, file in files.items() if isinstance(file, str)}

    @cached_property
    def conditions(self) -> set[str]:
        return self.files.keys() - RESERVED_STIMULI

    @cached_property
    def _names_by_spelling(self) -> dict[str, str]:
        return {
            format_name(name): name
            for format_name in (normalize_name, str, _format_as_result)
            for name in reversed(self.files)
        }

    def find_stimulus(self, result_name: str) -> str | None:
        """Looks up a stimulus.

        Args:
            result_name: its name in the results.

        Returns:
            Its name in the config, or None if the page does not have it.
        """
        name = self._names_by_spelling.get(result_name) or self._names_by_spelling.get(normalize_name(result_name))
        return name or (result_name.casefold() if result_name.casefold() in _GENERATED_ANCHOR_SETTINGS else None)

    def presents_stimulus(self, stimulus: str) -> bool:
        """Tests whether the page presents a stimulus.

        Args:
            stimulus: its name in the config.

        Returns:
            True if it has a file, or is an anchor that the page generates.
        """
        return (
            stimulus in self.files or self.get_text(_GENERATED_ANCHOR_SETTINGS.get(stimulus, "")).casefold() == "true"
        )


@dataclass(frozen=True)
class WebMushraConfig:
    """The `testId` of a config, and its pages that have audio."""

    path: Path
    test_id: str
    pages: list[Page]

    def find_pages(self, page_type: str, result_name: str) -> list[Page]:
        """Looks up pages by id. The type is only a preference, because the id and the stimuli identify a page.

        Args:
            page_type: the page type in the results.
            result_name: the page id in the results.

        Returns:
            The pages with that id, restricted to `page_type` if any has that type.
        """
        exact_matches = [
            page for page in self.pages if result_name in (page.get_text("id"), _format_as_result(page.get_text("id")))
        ]
        pages = exact_matches or [
            page for page in self.pages if normalize_name(result_name) == normalize_name(page.get_text("id"))
        ]
        return [page for page in pages if page.get_text("type") == page_type] or pages

    def matches_test_id(self, test_id: str) -> bool:
        """Tests whether results can be from this config.

        Args:
            test_id: the test id in the results.

        Returns:
            Whether it equals the config's `testId` after normalisation.
        """
        return normalize_name(test_id) in (normalize_name(self.test_id), _format_as_result(self.test_id))


def read_config(path: Path) -> WebMushraConfig:
    """Reads a config, or raises an `InputError`.

    Args:
        path: a YAML file.

    Returns:
        The config.
    """
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a webMUSHRA config: it has no `pages`")
    pages, counts = [], Counter[tuple[str, str]]()
    for settings in _flatten_pages(path, content.get("pages")):
        page = Page(path, settings, "")
        if isinstance(settings.get("stimuli"), dict) and page.get_text("reference"):
            counts[key := (page.get_text("type"), page.get_text("id").casefold())] += 1
            pages.append(
                Page(path, settings, (page.get_text("id") or "page") + f" ({counts[key]})" * (counts[key] > 1))
            )
    test_id = content.get("testId")
    return WebMushraConfig(path, test_id if isinstance(test_id, str) else "", pages)


def _flatten_pages(path: Path, pages: Any) -> Iterator[dict[Any, Any]]:
    """Yields the settings of each page. webMUSHRA nests lists to randomise the order of their pages."""
    stack, page_count = [pages], 0
    while stack:
        page = stack.pop()
        if isinstance(page, dict):
            yield page
        elif isinstance(page, list):
            if (page_count := page_count + len(page)) > MAX_PAGES:
                raise InputError(f"{path}: it expands past the limit of {MAX_PAGES:,} pages")
            stack += reversed(page)


def find_configs(results_path: Path, test_id: str) -> list[WebMushraConfig]:
    """Searches for a test's config, or raises a `MissingConfigError`.

    It searches the directory of the results, then configs/ there and up to two levels above. webMUSHRA keeps configs/
    two levels above results/<test>/.

    Args:
        results_path: the results table.
        test_id: the test id in the results.

    Returns:
        The matching configs in the first location that has any.
    """
    directory, unreadable_names = results_path.resolve().parent, list[str]()
    for glob in (directory.glob, *((ancestor / "configs").rglob for ancestor in (directory, *directory.parents[:2]))):
        matching_configs = []
        for path in sorted(path for path in glob("[!.]*.[yY]*[mM][lL]") if path.is_file()):
            try:
                config = read_config(path)
            except InputError as error:
                if _contains_test_id(path, test_id):  # It may be the correct config, so do not fall back to another.
                    raise InputError(f"{error}; correct it, or name the config with --config") from None
                unreadable_names.append(path.name)
                continue
            if config.matches_test_id(test_id):
                matching_configs.append(config)
        if matching_configs:
            return [config for config in matching_configs if config.test_id == test_id] or matching_configs
    unreadable_note = f" (could not read {', '.join(unreadable_names)})" * bool(unreadable_names)
    raise MissingConfigError(
        f"{results_path}: found no webMUSHRA config with testId {test_id!r}{unreadable_note}: name it with --config"
    )


def _contains_test_id(path: Path, test_id: str) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(1 << 20).splitlines()
    return any(line.partition("testId:")[2].split(" #")[0].strip(" \t\"'") == test_id != "" for line in lines)


def _resolve_audio_path(config: Path, file: str) -> Path:
    """Resolves `file`, a URL relative to webMUSHRA's root directory, which is the parent of configs/."""
    ancestors, file = config.resolve().parents, file.replace("\\", "/")
    directories = [*(directory.parent for directory in ancestors if directory.name == "configs"), *ancestors]
    candidates = [directory / name for name in (file, unquote(file)) for directory in directories]
    return next((candidate for candidate in candidates if candidate.exists()), candidates[0])
