"""Training and testing of one preference model on one fold of a study.

python -m launch.train --variant=as_p --fold=5 [--data=DIR] [--workdir=DIR] [--panns=PATH|none] [--with_reference]
"""

from dataclasses import replace

import numpy as np
from absl import flags

from jaxpeaq import InputError
from jaxpref.model.listener_features import FIELD_SUBSETS, FIELDS
from jaxpref.model.preference import VARIANTS
from jaxpref.runs.run import build_run_identity, train_model
from jaxpref.study.folds import FOLD_COUNT
from jaxpref.training.settings import Settings
from launch import cluster, command, study_flags

_VARIANT = flags.DEFINE_enum(
    "variant", Settings.variant, list(VARIANTS), "Audio only; or late, early or parallel fusion."
)
_FOLD = flags.DEFINE_integer("fold", Settings.fold, "The fold to test on.", 1, FOLD_COUNT)
_SEED = flags.DEFINE_integer("seed", 0, "For the initial weights, the batches and dropout.", 0, 2**31 - 1)
_LISTENER_FIELDS = flags.DEFINE_enum("listener_fields", "all", list(FIELD_SUBSETS), "The listener information to use.")
flags.adopt_module_key_flags(study_flags)
flags.adopt_module_key_flags(cluster)


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    cluster.join_cluster()
    common_settings = study_flags.build_settings()
    settings = replace(
        common_settings,
        variant=_VARIANT.value,
        fold=_FOLD.value,
        seed=_SEED.value,
        listener_fields=_LISTENER_FIELDS.value,
    )
    study, encoder_init = study_flags.load_study_and_encoder_init()
    known_mask = np.isfinite(study.listeners[:, np.isin(FIELDS, FIELD_SUBSETS[_LISTENER_FIELDS.value])])
    if _LISTENER_FIELDS.value != "all" and (settings.variant == "ao" or not known_mask.any()):
        raise InputError(
            f"--listener_fields={_LISTENER_FIELDS.value} needs a study that has them, and a variant other than ao"
        )
    label = f"{study.name}-{settings.variant}-fold{settings.fold}"
    run_directory = study_flags.get_run_directory(label, build_run_identity(study, settings, encoder_init))
    result = train_model(study, settings, encoder_init, run_directory)
    cluster.leave_cluster()
    comparison = f"the training listeners' majority vote {result['majority_vote_accuracy']:.4f}"
    if settings.folds_by == "item":
        comparison = "on unheard items, which launch.crossval compares with simpler rules"
    print(
        f"{VARIANTS[settings.variant]}, fold {settings.fold}{', simulated data' * study.simulated}: "
        f"test accuracy {result['test_accuracy']:.4f} on {result['test_pairs']} pairs; "
        f"{comparison}\n"
        f"Best epoch {result['best_epoch']}, from {encoder_init.name} weights. Wrote {run_directory}"
    )


if __name__ == "__main__":
    command.prepare_for_training()
    command.run_main(main)
