"""A ranking of devices or other conditions, from a listening test or for one listener.

python -m launch.rank --data=STUDY [--output=JSON] [--plot=PNG]
python -m launch.rank --data=STUDY --workdir=RUN [--age=30 --gender=F ...]
python -m launch.rank --recordings=DIRECTORY --workdir=RUN [--age=30 --gender=F ...]
"""

import numpy as np
from absl import flags

from jaxpeaq import InputError
from jaxpeaq.io.messages import print_note
from jaxpeaq.report.figures import check_figure_path
from jaxpref.questionnaire.recordings import find_recordings
from jaxpref.ranking.outputs import check_ranking_path, format_ranking, plot_ranking, write_ranking
from jaxpref.ranking.pipeline import rank_answers, rank_for_listener, read_study_answers
from launch import answer_flags, command, listener_flags, recording_flags, table_flags

_DATA = flags.DEFINE_string("data", None, "A study's directory, or its answers or ratings.")
_WORKDIR = flags.DEFINE_string("workdir", None, "Rank by the model from launch.train or launch.crossval in it.")
_RECORDINGS = flags.DEFINE_string("recordings", None, "With --workdir: rank these [volume/]device/song.ext instead.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file to write.")
_PLOT = flags.DEFINE_string("plot", None, "A PNG, SVG or PDF file to write. By default, a PNG beside --output.")
for _module in (listener_flags, recording_flags, answer_flags):
    flags.adopt_module_key_flags(_module)


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    data_path, workdir, recording_directory, json_path, plot_path = (
        command.parse_optional_path(flag.value) for flag in (_DATA, _WORKDIR, _RECORDINGS, _OUTPUT, _PLOT)
    )
    listener, reference_directory = listener_flags.parse_listener(), recording_flags.get_reference_directory()
    if not (data_path or recording_directory):
        raise InputError("give --data, or --recordings and --workdir; see --help")
    if not workdir and (recording_directory or np.isfinite(listener).any()):
        raise InputError("--recordings and a listener's description need --workdir, a model from launch.train")
    if not recording_directory and (reference_directory or not recording_flags.ALIGN.value):
        raise InputError("--references and --noalign need --recordings")
    if json_path:
        check_ranking_path(json_path)
        plot_path = plot_path or json_path.with_suffix(".png")
        if plot_path.resolve() == json_path.resolve():
            raise InputError(f"{json_path} is also the plot: choose another --output or --plot")
    if plot_path:
        check_figure_path(plot_path, "move it, or choose another --plot")
    answers, recordings = [], []
    if recording_directory:
        recordings = find_recordings(recording_directory, reference_directory)
        if data_path:
            print_note(f"ranking the recordings in {recording_directory}, and not the clips of {data_path}")
    elif data_path:
        options = answer_flags.get_answer_options()
        answers = read_study_answers(data_path, table_flags.get_config_path(), options)
    if workdir:
        report = rank_for_listener(workdir, listener, answers, recordings, align=recording_flags.ALIGN.value)
    else:
        report = rank_answers(answers)
    if json_path:
        write_ranking(report, json_path)
    if plot_path:
        plot_ranking(report, plot_path)
    print(format_ranking(report), *(f"Wrote {path}" for path in (json_path, plot_path) if path), sep="\n")


if __name__ == "__main__":
    command.run_main(main)
