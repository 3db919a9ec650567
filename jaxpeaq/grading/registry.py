"""The built-in models, and the loading of a model by name or path."""

import os
from pathlib import Path

from jaxpeaq.errors import InputError
from jaxpeaq.grading import networks
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.model_file import Uncertainty, read_model, read_uncertainty
from jaxpeaq.output_variables import MOV_SETS

type ModelLike = str | os.PathLike[str] | Model

SHIPPED_MODEL_DIRECTORY = Path(__file__).parent / "shipped"

_MODELS: dict[str, Model | Path] = {
    "basic": Model(MOV_SETS["basic"], networks.ITU_GRADE_NAMES, networks.BASIC),
    "advanced": Model(MOV_SETS["advanced"], networks.ITU_GRADE_NAMES, networks.ADVANCED),
    "two_f": Model(networks.TWO_F_MOV_NAMES, networks.MUSHRA_GRADE_NAMES, networks.two_f),
    "mobile": SHIPPED_MODEL_DIRECTORY / "mobile.json",
    "attention": SHIPPED_MODEL_DIRECTORY / "attention.json",
    "mushra": SHIPPED_MODEL_DIRECTORY / "mushra.json",
}
MODEL_NAMES = tuple(_MODELS)


def load_model(model: ModelLike) -> Model:
    """Loads a model, or raises an `InputError`.

    Args:
        model: one of `MODEL_NAMES`, the path of a fitted model, or a `Model`.

    Returns:
        The model.
    """
    source = _resolve_model(model)
    return source if isinstance(source, Model) else read_model(source)


def load_uncertainty(model: ModelLike) -> Uncertainty | None:
    """Loads a fitted model's error estimates.

    Args:
        model: as in `load_model`.

    Returns:
        The estimates, or None for a published model or a file that has none.
    """
    source = _resolve_model(model)
    return None if isinstance(source, Model) else read_uncertainty(source)


def _resolve_model(model: ModelLike) -> Model | Path:
    source = _MODELS.get(model, model) if isinstance(model, str) else model
    if isinstance(source, Model):
        return source
    path = Path(source)
    if not path.is_file():
        raise InputError(f"unknown model {str(path)!r}: expected {', '.join(MODEL_NAMES)} or a fitted model's file")
    return path
