"""Compares the distortion index with the ITU's values, on a directory of BS.1387 conformance items.

python -m launch.conformance DIRECTORY

The exit status is 0 only if all 16 items are within 0.02 in both versions.
"""

from pathlib import Path

import numpy as np

from jaxpeaq.conformance import ITU_INDEX, TOLERANCE, VERSIONS, compare_with_itu
from jaxpeaq.errors import InputError
from jaxpeaq.report.markdown import format_markdown_table
from launch import command


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise InputError("expected one argument, the directory with the ITU's files; see --help")
    is_conformant = True
    for version in VERSIONS:
        results = compare_with_itu(Path(arguments[0]), version)
        errors = np.array([actual - expected for expected, actual in results.values()])
        rows = [
            [item, f"{expected:.3f}", f"{actual:.3f}", f"{actual - expected:+.3f}"]
            for item, (expected, actual) in results.items()
        ]
        passed_count = int(np.sum(np.abs(errors) < TOLERANCE))
        print(format_markdown_table([version, "ITU", "jaxpeaq", "error"], rows))
        print(f"RMS error {np.sqrt(np.mean(errors**2)):.4f}; {passed_count} of {len(results)} within {TOLERANCE}\n")
        is_conformant &= passed_count == len(ITU_INDEX)
    print(
        "This conforms."
        if is_conformant
        else f"This does not show conformance, which needs all {len(ITU_INDEX)} items."
    )
    return 0 if is_conformant else 1


if __name__ == "__main__":
    command.run_main(main)
