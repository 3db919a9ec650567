"""Subprocess wrappers for the third-party implementations that the benchmarks compare with."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired

from benchmarks.measurement import ProcessUsage, run_process

ZIMTOHRLI_MAX_SECONDS = 60  # Its memory is quadratic in the duration: 2 GB for 3 minutes.
_SCRIPT_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class PeerPrograms:
    peaq_path: Path  # GstPEAQ's executable, installed or in its build directory
    python_path: str  # an interpreter with torch and zimtohrli

    def run_gstpeaq(self, reference: Path, test: Path, model: str = "basic") -> ProcessUsage:
        """Scores one pair with GstPEAQ.

        Args:
            reference: The reference file.
            test: The test file.
            model: "advanced" selects the Advanced version; every other model is compared with Basic.

        Returns:
            The process's resource usage.
        """
        plugin, version = (
            self.peaq_path.parent / ".libs" / "libgstpeaq.so",
            "advanced" if model == "advanced" else "basic",
        )
        command = [self.peaq_path, *[f"--gst-plugin-load={plugin}"] * plugin.exists(), f"--{version}", reference, test]
        try:
            return run_process(command, timeout_seconds=10 + reference.stat().st_size / 1e6)
        except TimeoutExpired:  # Very rarely, its two readers deadlock.
            return run_process(command)

    def run_zimtohrli(self, pairs: Iterable[tuple[Path, Path]]) -> ProcessUsage:
        """Scores pairs with Zimtohrli.

        Args:
            pairs: Reference and test paths of 16-bit WAV files at 48 kHz.

        Returns:
            The process's resource usage. Its `stdout` has the mean MOS and the compute time in seconds.
        """
        return run_process(
            [self.python_path, _SCRIPT_DIRECTORY / "zimtohrli_peer.py", *(file for pair in pairs for file in pair)]
        )


def time_pytorch(python_path: str, clip_count: int, frame_count: int, *, full_step: bool) -> float:
    """Times the PyTorch implementation of CNN6.

    Args:
        python_path: An interpreter with torch.
        clip_count: The batch size.
        frame_count: The number of log-mel frames in each clip.
        full_step: Includes the head and the optimiser update.

    Returns:
        The median duration of a forward and backward pass, in seconds.
    """
    return float(
        run_process(
            [python_path, _SCRIPT_DIRECTORY / "pytorch_peer.py", clip_count, frame_count, *["full"] * full_step]
        ).stdout
    )
