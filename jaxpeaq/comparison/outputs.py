"""JSON output of a comparison, and overwrite protection for every output."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxpeaq.comparison.measure_table import TABLE_FORMAT
from jaxpeaq.comparison.records import ComparisonReport
from jaxpeaq.errors import InputError
from jaxpeaq.io.files import convert_to_json_value, encode_json
from jaxpeaq.io.manifest import check_output, load_manifest, write_output

FORMAT, VERSION = "jax-audio-quality comparison", 1
# By the suffix of --output.
_TABLE_SIGNATURES = {".tex": f"% {TABLE_FORMAT}", ".md": f"<!-- {TABLE_FORMAT}", ".csv": "_mean,"}
_OUTPUT_SIGNATURES = dict.fromkeys((".json", ""), f'"format": "{FORMAT}"') | _TABLE_SIGNATURES
_PAGE_SIGNATURE = f'<meta name="generator" content="{FORMAT}'
_SIGNATURE_SEARCH_BYTES = 200


def is_table_output(path: Path) -> bool:
    """Returns whether --output=`path` is the table of measures, as opposed to JSON."""
    return path.suffix.lower() in _TABLE_SIGNATURES


def check_outputs(output_path: Path | None, page_path: Path | None, input_paths: Sequence[Path]) -> None:
    """Raises an `InputError` if an output would replace an input, the other output, or a foreign or modified file.

    Args:
        output_path: the value of --output, if any.
        page_path: the value of --report, if any.
        input_paths: the files that the comparison reads.
    """
    roles = {path.resolve(): "an input" for path in input_paths}
    for flag, path in (("--output", output_path), ("--report", page_path)):
        if path is None:
            continue
        signature = _PAGE_SIGNATURE if flag == "--report" else _OUTPUT_SIGNATURES.get(path.suffix.lower())
        if signature is None:
            raise InputError(f"{path} does not end in .json, .tex, .md or .csv: choose another {flag}")
        if path.resolve() in roles:
            raise InputError(f"{path} is also {roles[path.resolve()]}: choose another {flag}")
        roles[path.resolve()] = flag
        origin, advice = f"written as the {flag} of launch.compare", f"move it, or choose another {flag}"
        check_output(path, partial(_has_signature, signature=signature), origin=origin, advice=advice)


def _has_signature(path: Path, signature: str) -> bool:
    # A CSV header is too weak as evidence by itself.
    if signature == _TABLE_SIGNATURES[".csv"] and not load_manifest(path).entries:
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(_SIGNATURE_SEARCH_BYTES)


def write_comparison(comparison: ComparisonReport, path: Path) -> None:
    """Writes a comparison as JSON, with null for non-finite numbers.

    Args:
        comparison: the result of `build_comparison`.
        path: the output file.
    """
    write_output(path, encode_json({"format": FORMAT, "version": VERSION} | convert_to_json_value(comparison)))
