"""PEAQ in float64 NumPy: the reference implementation that jaxpeaq is tested against. The two have no common code.

It follows ITU-R BS.1387-1, Annex 2, and uses its symbols and its section, equation and table numbers.
Where the standard is ambiguous, it uses the interpretation in docs/conformance.md.
Patterns are [n, k] for one channel: n is the frame and k the band.
"""

from tests.numpy_peaq.versions import compute_advanced, compute_basic

__all__ = ["compute_advanced", "compute_basic"]
