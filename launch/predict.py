"""Prediction of which clip a listener prefers, by a trained model or by the ready-made one.

python -m launch.predict --reference=ORIGINAL A B               (a typical listener)
python -m launch.predict --workdir=DIR A B [--age=30 --gender=F --impedance="32 ohm" ...]
python -m launch.predict --workdir=DIR A B C ...                (a ranking)
python -m launch.predict --workdir=DIR --pairs=TABLE --output=CSV
"""

import io
import os
import sys
from pathlib import Path

from absl import flags

import jaxpref
from jaxpeaq.errors import InputError
from jaxpeaq.io.files import write_new_file
from jaxpeaq.io.tables.table import Table
from jaxpref.prediction_table import predict_table
from launch import command, listener_flags

_WORKDIR = flags.DEFINE_string("workdir", None, "A finished launch.train run. By default, the ready-made model.")
_REFERENCE = flags.DEFINE_string(
    "reference", None, "The clips' original: with no --workdir, or after --with_reference."
)
_PAIRS = flags.DEFINE_string(
    "pairs", None, "A table with `audio_a`, `audio_b`, and any `reference` and listener columns."
)
_OUTPUT = flags.DEFINE_string("output", None, "With --pairs: a new CSV file. By default, standard output.")
flags.adopt_module_key_flags(listener_flags)


def main(files: list[str]) -> int:
    if len(files) < 2 if _PAIRS.value is None else files:
        raise InputError("give two or more audio files, or else --pairs; see --help")
    output = command.parse_optional_path(_OUTPUT.value)
    if output and (os.path.lexists(output) or not _PAIRS.value):
        raise InputError(f"{output} exists: choose another --output" if _PAIRS.value else "--output needs --pairs")
    listener = listener_flags.parse_listener()
    model = jaxpref.load(_WORKDIR.value)
    reference = command.parse_optional_path(_REFERENCE.value)
    model.check_listener(listener)
    table = Table(Path(_PAIRS.value), ("audio_a", "audio_b")) if _PAIRS.value else None
    if model.needs_reference and not reference and not (table and "reference" in table.names):
        alternatives = ", or a `reference` column" * bool(table)
        alternatives += ", or a trained model's --workdir" * (not _WORKDIR.value)
        raise InputError(f"give --reference, the original that the clips were made from{alternatives}")
    if reference:
        model.check_reference(given=True)
    if isinstance(model, jaxpref.TrainedModel) and model.apply.simulated:
        print("This model was trained on simulated data.", file=sys.stderr)
    if table:
        buffer = io.BytesIO()  # An error or an interruption then leaves no partial file.
        failure_count = predict_table(model, table, listener, reference, buffer if output else sys.stdout.buffer)
        if output:
            write_new_file(output, buffer.getvalue())
        if failure_count:
            raise InputError(f"{failure_count} pairs failed; the `error` column says why")
    elif len(files) == 2:
        probability = model.probability(files[0], files[1], listener, reference=reference)
        print(f"probability that A is preferred to B: {probability:.4f}")
    else:
        for rank, (file, probability) in enumerate(model.rank(files, listener, reference=reference), 1):
            print(f"{rank}. {file}  (probability of being the favourite: {probability:.4f})")
    return 0


if __name__ == "__main__":
    command.run_main(main)
