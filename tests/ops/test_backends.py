"""Dispatch of tuned operations."""

import pytest

from jaxpeaq.ops import backends
from jaxpeaq.ops.backends import ACCELERATOR, CPU, dispatch_by_backend, select_by_backend


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(backends, "TUNED_OPERATIONS", {})


def test_dispatcher_calls_the_implementation_for_the_active_backend(active_backend):
    operation = dispatch_by_backend(cpu=lambda: CPU, accelerator=lambda: ACCELERATOR)(lambda: "reference")
    assert operation() == active_backend


def test_omitted_implementation_defaults_to_the_reference(active_backend):
    operation = dispatch_by_backend(cpu=lambda: CPU)(lambda: "reference")
    assert operation() == {CPU: CPU, ACCELERATOR: "reference"}[active_backend]


def test_selection_without_an_active_backend_raises():
    with pytest.raises(RuntimeError, match="no backend is active"):
        select_by_backend(cpu=1, accelerator=2)
