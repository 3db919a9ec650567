"""`Settings`: everything that determines a run's result, apart from its data and initial weights."""

from dataclasses import dataclass

from jaxpeaq.ops.backends import CPU, get_backend, get_default_device


@dataclass(frozen=True)
class Settings:
    """The hyperparameters. The defaults are the paper's, except for `batching` and `damage_guard`.

    The field names are keys of settings.json and result.json.
    """

    variant: str = "as_p"
    fold: int = 5
    folds_by: str = "listener"  # or "item"
    seed: int = 0
    epochs: int = 50
    patience: int = 10  # early stopping: epochs without a lower validation loss
    batch_size: int = 64
    learning_rate: float = 5e-4
    decay: float = 0.95  # the factor on the learning rate after each epoch
    listener_fields: str = "all"  # a key of `FIELD_SUBSETS`
    batching: str = "grouped"  # or "random"
    freeze_encoder: bool = False
    precision: str = "float32"  # or "bfloat16", for the convolutions
    with_reference: bool = False
    damage_guard: bool = True
    step_seconds: int = 0  # of audio that a training step may encode; 0 for no limit


def get_default_precision() -> str:
    """Returns the convolutions' default dtype for the default device."""
    return "float32" if get_backend(get_default_device()) == CPU else "bfloat16"


def get_default_step_seconds() -> int:
    """Returns the default `step_seconds`. On an accelerator it is enough for the paper's 64 pairs of 10 s."""
    return 300 if get_backend(get_default_device()) == CPU else 1500
