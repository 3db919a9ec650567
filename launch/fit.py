"""Fitting of a model to listening tests' ratings, with cross-validation and figures.

python -m launch.fit --ratings=TABLE[,TABLE...] --movs=basic|advanced|mobile|attention|mushra|ensemble --output=PATH
"""

import signal
from pathlib import Path

from absl import flags

from jaxpeaq.fitting.designs import DESIGNS
from jaxpeaq.fitting.pipeline import fit_model
from launch import command, table_flags

_RATINGS = flags.DEFINE_list("ratings", None, "A ratings table or webMUSHRA's results, for each test.", required=True)
_MOVS = flags.DEFINE_enum(
    "movs", "mushra", list(DESIGNS), "The model output variables of one network, or the shipped `mushra`'s ensemble."
)
_OUTPUT = flags.DEFINE_string("output", None, "The model file to write.", required=True)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace a fitted model that is already at --output.")
_FIGURES = flags.DEFINE_string("figures", None, "The directory for the figures. By default, the model's.")
_SCREEN = flags.DEFINE_bool("screen", False, "Exclude the listeners whom BS.1534's post-screening rejects.")
flags.adopt_module_key_flags(table_flags)


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    output_path = Path(_OUTPUT.value)
    for text in fit_model(
        dict(zip(map(Path, _RATINGS.value), table_flags.get_rating_options(len(_RATINGS.value)), strict=True)),
        DESIGNS[_MOVS.value],
        output_path,
        figure_directory=command.parse_optional_path(_FIGURES.value) or output_path.parent,
        config_path=table_flags.get_config_path(),
        screen=_SCREEN.value,
        overwrite=_OVERWRITE.value,
        # Once the model exists, the same command would be refused, so ignore interrupts from then on.
        before_writing=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    ):
        print(text, flush=True)


if __name__ == "__main__":
    command.run_main(main)
