"""Array primitives with no psychoacoustic content, and all compiler hints. `jaxpref` may use the primitives.

A tuned operation is decorated with `backends.dispatch_by_backend`. Its body is the reference implementation, and the
decorator names its CPU and accelerator implementations. tests/ops/test_implementations.py compares the three.
"""
