"""python list_imports.py PACKAGE: prints the top-level packages that PACKAGE imports. It must change no JAX setting."""

import importlib
import sys

import jax

initial_config = dict(jax.config.values)
module = importlib.import_module(sys.argv[1])
for name in getattr(module, "__all__", ()):
    getattr(module, name)
assert initial_config.items() <= jax.config.values.items()
print(*{name.partition(".")[0] for name in sys.modules})
