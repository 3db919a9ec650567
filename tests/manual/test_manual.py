"""The manual: its commands print the documented output, and the names and links in it resolve."""

import re
from functools import partial
from pkgutil import resolve_name

import jax
import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.grading.registry import load_model, load_uncertainty
from jaxpeaq.grading.warnings import WARNINGS
from jaxpeaq.output_variables import MOV_FUNCTIONS
from jaxpeaq.per_frame import QUANTITIES
from jaxpref.model.listener_features import FIELDS as LISTENER_FIELDS
from tests.manual.pages import (
    CODE_BLOCK_PATTERN,
    PAGES,
    PROJECT_ROOT,
    is_matching_output,
    read_page,
    read_section,
    run_code_blocks,
    run_examples,
)
from tools import api_reference

EXECUTED_SECTIONS = {
    "README.md": "Try it",
    "docs/comparing.md": "Walk-through",
    "docs/alignment.md": "Walk-through",
    "docs/loss.md": "Walk-through",
    "docs/training-loops.md": "Validation in Flax NNX",
    "docs/fitting.md": "Walk-through",
    "docs/movs.md": "One MOV, from samples to grade",
}
FLAG_PATTERN = re.compile(r"(?<![\w-])--(?!xla_)([a-z][\w-]*)")
SLURM_FLAGS = {
    "array",
    "cpus-per-task",
    "dependency",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "nodes",
    "ntasks-per-node",
}
SLURM_FLAGS |= {"parsable", "wrap"}


def parse_table_rows(text):
    """Returns the table rows that contain a code span, as lists of cells."""
    return [line.strip("| ").split(" | ") for line in text.replace("| |", "|  |").splitlines() if "| `" in line]


def find_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", read_page(page))


@pytest.mark.parametrize("page", EXECUTED_SECTIONS)
def test_walk_through_prints_the_documented_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    assert run_code_blocks(read_section(page, EXECUTED_SECTIONS[page])) > 0


def test_output_matcher_rejects_different_output():
    actual = ["first", "odg:  -1.52", "delay: 96000"]
    assert is_matching_output(["...", "odg: -1.50", "..."], actual)
    for mismatching in (["...", "odg: -1.40", "..."], ["...", "delay: 96001"], ["...", "di: -1.52", "..."], ["first"]):
        assert not is_matching_output(mismatching, actual)


def test_api_reference_matches_the_docstrings():
    assert read_page("docs/api.md") == api_reference.render_page(), "run python -m tools.api_reference"


def test_api_reference_examples_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failure_count, attempt_count = run_examples(read_page("docs/api.md"))
    assert failure_count == 0 and attempt_count == read_page("docs/api.md").count("\n>>> ")


def test_every_mov_is_listed_once_with_its_models():
    tables = (read_section("docs/movs.md", heading) for heading in ("The standard's", "Mobile and attention", "Mushra"))
    listed = [
        (mov, find_code_spans(row[1]))
        for table in tables
        for row in parse_table_rows(table)
        for mov in find_code_spans(row[0])
    ]
    assert sorted(mov for mov, _ in listed) == sorted(MOV_FUNCTIONS)
    inherited = {"mobile": {"basic"}, "attention": {"basic", "mobile"}, "mushra": {"basic", "two_f"}}
    for model in jaxpeaq.MODEL_NAMES:
        names = {model, *inherited.get(model, ())}
        assert {mov for mov, models in listed if names.intersection(models)} == set(load_model(model).mov_names)


def test_every_quantity_is_listed_with_its_shape():
    audio, axis_sizes = np.zeros(3072, np.float32), {"frames": 3, "bank frames": 16, "signal": 2, "channels": 1}
    quantities = jax.eval_shape(partial(jaxpeaq.frames, names=list(QUANTITIES)), audio, audio)
    listed = {
        find_code_spans(name)[0]: tuple(axis_sizes.get(axis) or int(axis) for axis in shape.strip("[]").split(", "))
        for name, shape, *_ in parse_table_rows(read_section("docs/movs.md", "For each frame"))
    }
    assert listed == {name: values.shape for name, values in quantities.items()}


def test_documented_steps_of_a_mov_resolve_to_code():
    steps = parse_table_rows(read_section("docs/movs.md", EXECUTED_SECTIONS["docs/movs.md"]))
    assert steps and all(resolve_name(f"jaxpeaq.{find_code_spans(code)[0]}") for _, code, _ in steps)


def test_every_warning_and_model_uncertainty_is_documented():
    documented_codes = [
        code for row in parse_table_rows(read_section("docs/scores.md", "Warnings")) for code in find_code_spans(row[0])
    ]
    assert sorted(documented_codes) == sorted(WARNINGS)
    documented_uncertainties = {
        find_code_spans(model)[0]: [int(re.match(r"\d+", figure)[0]) for figure in figures]
        for model, *figures in parse_table_rows(read_section("docs/scores.md", "What difference matters"))
    }
    assert documented_uncertainties == {
        name: list(map(round, uncertainty)) for name in jaxpeaq.MODEL_NAMES if (uncertainty := load_uncertainty(name))
    }


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_and_the_readme_links_to_every_page():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"""(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)""", read_prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert not broken_links
    assert all(f"]({page.relative_to(PROJECT_ROOT).as_posix()})" in read_page("README.md") for page in PAGES[1:])


def test_documented_flags_exist():
    """The changelog is excluded, since it also names removed flags."""
    source = "".join(
        path.read_text() for directory in ("launch", "benchmarks") for path in (PROJECT_ROOT / directory).glob("*.py")
    )
    defined_flags = {*re.findall(r'DEFINE_\w+\(\s*"(\w+)"', source), *LISTENER_FIELDS, "help"}
    valid_flags = defined_flags | {f"no{name}" for name in defined_flags} | SLURM_FLAGS
    documented_flags = {
        (page.name, flag)
        for page in PAGES
        if page.name != "CHANGELOG.md"
        for flag in FLAG_PATTERN.findall(read_page(page))
    }
    assert len(documented_flags) > 100 and not {
        (page, flag) for page, flag in documented_flags if flag not in valid_flags
    }
