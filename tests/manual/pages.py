"""Parsing of the manual's pages, and execution of their code blocks."""

import doctest
import io
import math
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CHANGELOG.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL_PATTERN = re.compile(r"([-+]?\d+\.\d+)")


def read_page(page):
    return (PROJECT_ROOT / page).read_text(encoding="utf-8")


def read_section(page, heading):
    return read_page(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def is_matching_line(expected, actual):
    """Decimals are compared with a tolerance, since they vary between versions of an encoder or of XLA."""
    expected, actual = (DECIMAL_PATTERN.split(" ".join(line.split())) for line in (expected, actual))
    numbers = zip(map(float, expected[1::2]), map(float, actual[1::2]), strict=True)
    return expected[::2] == actual[::2] and all(math.isclose(*pair, rel_tol=0.03, abs_tol=0.05) for pair in numbers)


def is_matching_output(expected, actual):
    """Compares two lists of lines. A line of `...` in `expected` matches any number of lines."""
    if not expected:
        return not actual
    if expected[0] == "...":
        return any(is_matching_output(expected[1:], actual[skipped_count:]) for skipped_count in range(len(actual) + 1))
    return bool(actual) and is_matching_line(expected[0], actual[0]) and is_matching_output(expected[1:], actual[1:])


def run_shell(commands):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(["bash", "-ec", commands], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert process.returncode == 0 and "Traceback" not in process.stderr, f"{commands}\n{process.stderr[-3000:]}"
    return process.stdout


class TolerantOutputChecker(doctest.OutputChecker):
    def check_output(self, expected_output, actual_output, optionflags):
        return is_matching_output(expected_output.splitlines(), actual_output.splitlines())


def run_code_blocks(text):
    """Runs each code block of `text` in the working directory, and returns the number of outputs checked.

    A `text` block is the expected output of the preceding block.
    """
    namespace, actual, checked_count = {}, "", 0
    for language, code in CODE_BLOCK_PATTERN.findall(text):
        if language == "sh":
            actual = run_shell(code)
        elif language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(code, namespace)
            actual = output.getvalue()
        else:
            assert is_matching_output(code.splitlines(), actual.splitlines()), (
                f"Expected output:\n{code}\nActual output:\n{actual}"
            )
            checked_count += 1
    return checked_count


def run_examples(text):
    """Runs the `>>>` examples of `text` in one namespace, and returns (failure count, attempt count)."""
    examples = "\n".join(code for language, code in CODE_BLOCK_PATTERN.findall(text) if language == "pycon")
    parsed = doctest.DocTestParser().get_doctest(examples, {}, "examples", None, 0)
    return doctest.DocTestRunner(TolerantOutputChecker(), verbose=False).run(parsed)
