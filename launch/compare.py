"""Statistical comparison of the conditions and codecs in score tables, with their worst pairs.

python -m launch.compare --scores=TABLE [--ratings=TABLE] [--target=GRADE] [--output=FILE] [--report=HTML]
python -m launch.compare --scores=BASELINE --scores=NEW --max_regression=X
"""

from pathlib import Path

from absl import flags

from jaxpeaq.comparison.diagnostics import find_worst_rows
from jaxpeaq.comparison.excerpts import encode_excerpts
from jaxpeaq.comparison.measure_table import encode_measure_table
from jaxpeaq.comparison.outputs import check_outputs, is_table_output, write_comparison
from jaxpeaq.comparison.pipeline import ComparisonOptions, build_comparison, load_input
from jaxpeaq.comparison.score_columns import parse_directions
from jaxpeaq.comparison.sections import format_comparison
from jaxpeaq.errors import InputError
from jaxpeaq.io.manifest import write_output
from jaxpeaq.io.ratings.reading import read_ratings
from launch import answer_flags, command, pairwise_ratings, table_flags

_SCORES = flags.DEFINE_multi_string(
    "scores", None, "A table from launch.score or another tool. Repeat it to join several.", required=True
)
_COLUMN = flags.DEFINE_string("column", None, "The score to compare by. By default, the first that can rank.")
_LOWER_IS_BETTER = flags.DEFINE_bool("lower_is_better", None, "For a distance. By default, by the column's name.")
_DIRECTIONS = flags.DEFINE_list(
    "directions", [], "Which way is better in unknown columns, as in mel_l1:lower,x:higher."
)
_MAX_REGRESSION = flags.DEFINE_float(
    "max_regression", None, "Exit with 3 if a mean is worse than in the first --scores by over this."
)
_TARGET = flags.DEFINE_float("target", None, "Find the rate that reaches this score. By default odg -1 or mushra 80.")
_BASELINE = flags.DEFINE_string("baseline", None, "Compare with only this condition or codec, and not every pair.")
_NOMINAL_RATES = flags.DEFINE_bool("nominal_rates", False, "Draw curves by `kbps`, even if there is `actual_kbps`.")
_RATINGS = flags.DEFINE_string("ratings", None, "Listeners' ratings or pairwise answers, to test each score against.")
_SCREEN = flags.DEFINE_bool("screen", False, "Exclude from --ratings the listeners whom BS.1534's screening rejects.")
_OUTPUT = flags.DEFINE_string("output", None, "A .json with every statistic, or a .tex, .md or .csv of the means.")
_MEASURES = flags.DEFINE_list("measures", [], "The score columns of a .tex, .md or .csv --output. By default, all.")
_REPORT = flags.DEFINE_string("report", None, "A self-contained HTML page to write.")
_TITLE = flags.DEFINE_string("title", None, "The heading of --report, and the caption of a .tex or .md --output.")
_EMBED_AUDIO = flags.DEFINE_bool("embed_audio", False, "Put excerpts of your audio in --report, up to 16 MB in all.")
_AUDIO_DIR = flags.DEFINE_string("audio_dir", None, "The base of the table's paths, for --embed_audio.")
flags.adopt_module_key_flags(answer_flags)


def main(arguments: list[str]) -> int:
    command.reject_positional_arguments(arguments)
    score_paths = list(map(Path, _SCORES.value))
    ratings_path, output_path, page_path = (
        command.parse_optional_path(flag.value) for flag in (_RATINGS, _OUTPUT, _REPORT)
    )
    if _SCREEN.value and not ratings_path:
        raise InputError("--screen needs --ratings")
    if (_EMBED_AUDIO.value and not page_path) or (_AUDIO_DIR.value and not _EMBED_AUDIO.value):
        raise InputError("--embed_audio needs --report, and --audio_dir needs --embed_audio")
    if _MEASURES.value and not (output_path and is_table_output(output_path)):
        raise InputError("--measures needs an --output that ends in .tex, .md or .csv")
    check_outputs(output_path, page_path, [*score_paths, *filter(None, [ratings_path])])
    config_path, rating_options = table_flags.get_config_path(), table_flags.get_rating_options(1)[0]
    if answers := pairwise_ratings.read_pairwise_answers(ratings_path):
        ratings_path = None
    ratings = read_ratings(ratings_path, config_path, rating_options, require_files=False) if ratings_path else None
    options = ComparisonOptions(
        _COLUMN.value,
        _LOWER_IS_BETTER.value,
        _TARGET.value,
        _BASELINE.value,
        _NOMINAL_RATES.value,
        _SCREEN.value,
        config_path,
        rating_options,
        parse_directions(_DIRECTIONS.value),
        _MAX_REGRESSION.value,
    )
    inputs = load_input(score_paths, options)
    comparison = build_comparison(inputs, options, ratings)
    comparison = pairwise_ratings.add_choice_accuracies(comparison, answers, inputs, score_paths[0], options)
    if output_path and is_table_output(output_path):
        measures = inputs.load_measures(_MEASURES.value)
        write_output(output_path, encode_measure_table(measures, output_path.suffix.lower(), _TITLE.value))
    elif output_path:
        write_comparison(comparison, output_path)
    if page_path:
        from jaxpeaq.comparison.page import write_page

        excerpts = []
        if _EMBED_AUDIO.value:
            worst_rows = find_worst_rows(inputs.measure.grid, inputs.measure.column)
            excerpts = encode_excerpts(inputs.table, worst_rows, command.parse_optional_path(_AUDIO_DIR.value))
        write_page(comparison, page_path, title=_TITLE.value, excerpts=excerpts)
    print(format_comparison(comparison), *(f"Wrote {path}" for path in (output_path, page_path) if path), sep="\n")
    return 3 if comparison.regression and not comparison.regression.passed else 0


if __name__ == "__main__":
    command.run_main(main)
