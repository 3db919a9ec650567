"""Naming rules for every Python file of the project."""

import ast
import re
from collections import defaultdict
from functools import cache

import pytest

from tests.support import PROJECT_ROOT

SOURCE_DIRECTORIES = ("jaxpeaq", "jaxpref", "launch", "benchmarks", "examples", "tools")
ALL_DIRECTORIES = (*SOURCE_DIRECTORIES, "tests")
MAX_ONE_WORD_FRACTION = 0.1

# Everyday words and metaphors that no identifier may contain, by the technical terms to use instead.
WORDS_BY_REPLACEMENT = {
    "directory": "folder folders",
    "index, offset": "place places firsts",
    "actual, expected, result": "found wanted ours theirs",
    "input, selected, buffer, or the name of the value": "own given chosen kept held",
    "fraction": "share",
    "max_lag, available_count": "reach ahead",
    "iteration": "turn",
    "signals": "sides",
    "full, complete, atomic, integer": "whole",
    "reference, default": "plain twin",
    "max, min, threshold": "most least faint sure",
    "timeout": "patience",
    "backend": "form forms",
    "features": "hear heard hearing",
    "negative_log_likelihood": "surprise",
    "severe, pooled": "ruin undiluted",
    "batch_slot": "lane lanes",
    "probe_frame": "glimpse glimpses",
    "provisional": "guessed misled",
    "decimated": "sketch thinning",
    "second_peak": "rival rivals",
    "change_point": "joint joints",
    "error, diagnostics": "misfit trouble troubles",
    "fingerprint": "stamp",
    "required": "debt debts",
    "temporary": "draft",
    "revision": "edition",
    "manifest": "ledger",
    "setting": "rung rungs",
    "counts": "tally",
    "baseline_logit": "opinion",
    "snapshot": "pinned",
}
REPLACEMENT_BY_WORD = {word: terms for terms, words in WORDS_BY_REPLACEMENT.items() for word in words.split()}
# Acceptable in a longer name, such as the column `worst_at`, but not as the entire name.
REPLACEMENT_BY_NAME = {"at": "index, offset"}
# Technical terms that contain one of the words above.
TECHNICAL_TERM_PATTERN = re.compile(r"held_out|least_squares", re.IGNORECASE)

# Documented or stored names, which keep their spelling.
ALLOWED_NAMES = {
    "given",  # The documented parameter of Judge.check_reference.
    "patience",  # The --patience flag, and its key in settings.json.
    "_PATIENCE",
    "joint_low",  # Keys of the comparison JSON.
    "joint_high",
}


@cache
def parse_modules(directories):
    """Returns the syntax tree of every Python file under `directories`, by its path from the project root."""
    paths = sorted(path for directory in directories for path in (PROJECT_ROOT / directory).rglob("*.py"))
    return {path.relative_to(PROJECT_ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def split_words(name):
    """Returns the lower-case words of a snake_case or CamelCase name."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def get_defined_name(node):
    """Returns the identifier that `node` binds, or None. A name imported without `as` is defined elsewhere."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
            return name
        case ast.arg(arg=name) | ast.alias(asname=name) | ast.MatchMapping(rest=name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.type_param():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def find_everyday_words(modules):
    """Returns a message for each path or identifier in `modules` that contains an everyday word."""
    messages = set()
    for path, tree in modules.items():
        for name in {path, *map(get_defined_name, ast.walk(tree))} - {None, *ALLOWED_NAMES}:
            words = split_words(TECHNICAL_TERM_PATTERN.sub("_", name))
            replacements = [REPLACEMENT_BY_NAME.get(name), *map(REPLACEMENT_BY_WORD.get, words)]
            messages |= {f"{path}: {name} (use: {terms})" for terms in replacements if terms}
    return sorted(messages)


def is_property(function):
    return any(re.search(r"(property|\.setter|\.deleter)$", ast.unparse(node)) for node in function.decorator_list)


def compute_one_word_fraction(modules):
    """Returns the fraction of functions, other than properties and dunder methods, whose name is one word."""
    names = [
        node.name
        for tree in modules.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not is_property(node)
        and not re.fullmatch(r"__\w+__", node.name)
    ]
    return sum(sum(map(str.isalpha, split_words(name))) < 2 for name in names) / len(names)


def find_duplicate_classes(modules):
    """Returns the paths of the definitions of each class name that is defined more than once."""
    paths_by_name = defaultdict(list)
    for path, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                paths_by_name[node.name.lstrip("_")].append(path)
    return {name: paths for name, paths in paths_by_name.items() if len(paths) > 1}


@pytest.mark.parametrize("directory", ALL_DIRECTORIES)
def test_identifiers_contain_no_everyday_word(directory):
    modules = parse_modules((directory,))
    assert modules
    messages = find_everyday_words(modules)
    assert not messages, "\n".join(messages)


@pytest.mark.parametrize("directories", [ALL_DIRECTORIES, SOURCE_DIRECTORIES], ids=["with_tests", "without_tests"])
def test_few_functions_have_one_word_names(directories):
    """Test names are long, so the limit must also hold without them."""
    assert compute_one_word_fraction(parse_modules(directories)) <= MAX_ONE_WORD_FRACTION


def test_class_names_are_unique():
    assert find_duplicate_classes(parse_modules(ALL_DIRECTORIES)) == {}


def test_every_allowed_name_is_defined():
    trees = parse_modules(ALL_DIRECTORIES).values()
    assert not ALLOWED_NAMES - {get_defined_name(node) for tree in trees for node in ast.walk(tree)}


@pytest.mark.parametrize(
    "source",
    [
        "output_folder = 1",
        "_MOST_ROWS: int = 1",
        "def get_rival(): ...",
        "def get_peak(*, wanted): ...",
        "class HeldRecording: ...",
        "class FFTLane: ...",
        "self.kept = 1",
        "[0 for at in range(3)]",
        "import numpy as twin",
        "type Tally = int",
        "try: ...\nexcept OSError as trouble: ...",
    ],
)
def test_word_check_detects_each_kind_of_definition(source):
    assert len(find_everyday_words({"example.py": ast.parse(source)})) == 1


def test_word_check_detects_a_module_name():
    assert find_everyday_words({"alignment/joints.py": ast.parse("")})


def test_word_check_ignores_substrings_external_names_and_allowed_names():
    source = "from hypothesis import given\nshared = held_out = worst_at = patience = x.at[0].set(1, folder='found')"
    assert not find_everyday_words({"example.py": ast.parse(source)})


def test_one_word_check_counts_functions_but_not_properties_or_dunder_methods():
    source = """
class Job:
    def __init__(self): ...
    @property
    def size(self): ...
    @functools.cached_property
    def name(self): ...
    def _status(self): ...
    def get_status(self): ...
"""
    assert compute_one_word_fraction({"example.py": ast.parse(source)}) == 0.5 > MAX_ONE_WORD_FRACTION


def test_class_check_detects_a_duplicate_name():
    modules = {"a.py": ast.parse("class Row: ...\nclass Table: ..."), "b.py": ast.parse("class _Row: ...")}
    assert find_duplicate_classes(modules) == {"Row": ["a.py", "b.py"]}
