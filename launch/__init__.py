"""Command-line entry points: flag parsing and printing only. Run one as `python -m launch.<name> --help`."""

import gc
import os
import sys

if sys.argv[0] == "-m":  # Until `command.run_main` enables it, garbage collection only slows the imports.
    gc.disable()
# No command does linear algebra in NumPy, but each BLAS thread would busy-wait for 0.1 s at import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# JAX would preallocate 75% of the GPU's memory at start-up, and leave too little for a second job.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A log file records every refresh of a progress bar, so refresh less often when stderr is not a terminal.
os.environ.setdefault("TQDM_MININTERVAL", "0.5" if sys.stderr.isatty() else "15")
