"""Validation of PANNs' CNN6 weights and conversion to safetensors, which --panns and jaxpref.load_panns read.

python -m launch.port_panns [Cnn6.pth] --output=cnn6.safetensors

With no file, the published one is downloaded.
"""

from pathlib import Path

from absl import flags

from jaxpeaq.errors import InputError
from jaxpref.weights import panns
from launch import command

_OUTPUT = flags.DEFINE_string("output", "checkpoints/cnn6.safetensors", "A new file, ending in .safetensors.")


def main(files: list[str]) -> None:
    command.reject_positional_arguments(files[1:])
    output = Path(_OUTPUT.value)
    if output.suffix != ".safetensors":
        raise InputError(f"--output={output} must end in .safetensors")
    panns.save_as_safetensors(Path(files[0]) if files else panns.download_weights(), output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    command.run_main(main)
