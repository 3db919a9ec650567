"""Confidence intervals, Markdown tables and figures. `jaxpref` may import this package.

Matplotlib is slow to import, so import a plotting module only when a figure is requested.
"""
