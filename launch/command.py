"""Start-up, argument checks and one-line error reporting for every command."""

import ctypes
import gc
import io
import os
import platform
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import jax
from absl import app, flags, logging

from jaxpeaq.errors import InputError
from launch.compilation_cache import use_compilation_cache


def retain_freed_memory(*, single_arena: bool = False) -> None:
    """Stops glibc from returning freed memory to the kernel after each step, and page-faulting it in again.

    Those page faults take a quarter of a training step on a CPU, and a third of the time to read files for a GPU.

    Args:
        single_arena: Whether all threads allocate from one malloc arena. Only then are arrays of over 64 MB
            retained, but threads contend for the arena's lock. Arrays of over 1 GB are never retained: small arrays
            fragment the block that one frees, and the heap would grow to several times its size.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold, mmap_max, arena_max, max_fast = -1, -2, -3, -4, -8, 1
        common_options = (max_fast, 0), (trim_threshold, -1)  # Fast bins slow the loading of a compiled program.
        # glibc before 2.35 rejects the second threshold, so the first applies.
        single_arena_options = (arena_max, 1), (mmap_threshold, 32 << 20), (mmap_threshold, 1 << 30)
        arena_options = single_arena_options if single_arena else ((mmap_max, 0), (top_pad, 64 << 20))
        for option, value in (*common_options, *arena_options):
            ctypes.CDLL(None).mallopt(option, value)


def set_default_xla_flag(name: str, value: object) -> None:
    """Prepends a flag to XLA_FLAGS, so that the user's flags override it. XLA reads them when JAX is first used.

    Args:
        name: The flag's name, without the leading dashes.
        value: The flag's value.
    """
    os.environ["XLA_FLAGS"] = f"--{name}={value} {os.environ.get('XLA_FLAGS', '')}"


def prepare_for_training() -> None:
    """Configures the allocator and XLA for training. Call it before JAX is first used."""
    retain_freed_memory(single_arena=True)
    # The fastest GPU gradient kernels sum in a nondeterministic order, so a resumed run would not be reproducible.
    set_default_xla_flag("xla_gpu_deterministic_ops", "true")


def parse_optional_path(value: str | None) -> Path | None:
    """Converts the value of an optional path flag.

    Args:
        value: The flag's value.

    Returns:
        The path, or None if `value` is None or empty.
    """
    return Path(value) if value else None


def reject_positional_arguments(arguments: list[str]) -> None:
    """Raises `InputError` if there is any positional argument.

    Args:
        arguments: The positional arguments that the command has not consumed.
    """
    if arguments:
        raise InputError(f"unexpected argument {arguments[0]!r}; see --help")


def _parse_flags(argv: list[str]) -> list[str]:
    try:
        return flags.FLAGS(argv)
    except flags.Error as error:
        cause = re.sub(r"flag (--\w+)=None: .*", r"\1 is required", str(error).splitlines()[0])
        sys.exit(f"error: {cause.rstrip('.')}; see --help")
    except (SystemExit, BrokenPipeError):  # absl printed the help, perhaps to a closed pipe, and would exit with 1.
        sys.exit(0)


def _exit_with_message(message: str, exit_status: int = 1) -> NoReturn:
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(exit_status)  # A normal exit would block for five minutes on the processes that wait for this one.
    sys.exit(exit_status)


def run_main(main: Callable[[list[str]], int | None]) -> None:
    """Parses the flags, runs a command and exits. An input error or an OS error is reported in one line.

    Args:
        main: The command. It takes the positional arguments, and returns the exit status or None for 0.
    """

    def call_main(argv: list[str]) -> int | None:
        logging.set_verbosity(logging.WARNING)
        use_compilation_cache()
        gc.freeze()  # The imports allocated most long-lived objects; exclude them from garbage collection.
        gc.enable()
        try:
            return main(argv[1:])
        except InputError as error:
            _exit_with_message(f"error: {error}")
        except OSError as error:
            _exit_with_message(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        except Exception:
            _exit_with_message(traceback.format_exc().rstrip())
        except KeyboardInterrupt:
            _exit_with_message("interrupted; run the same command to finish", 130)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Python always gives stderr this error handler.
    app.run(call_main, flags_parser=_parse_flags)
