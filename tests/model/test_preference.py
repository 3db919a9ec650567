"""The four variants of the preference network."""

import jax
import numpy as np
import pytest

import jaxpref
from jaxpeaq.scenes.synthesis import song
from jaxpref.model.listener_features import fit_scaling
from jaxpref.model.predictor import Predictor
from jaxpref.model.preference import VARIANTS
from jaxpref.training import step
from tests.support import approx_scalar


@pytest.mark.parametrize("variant", VARIANTS)
def test_score_is_independent_of_padding_and_depends_on_the_listener(variant):
    scaling = fit_scaling(np.stack([jaxpref.describe(age=20), jaxpref.describe(age=60)]), ("age",))
    variables = step.initialise_variables(variant, 0) | {"listeners": scaling}
    compute_score, audio = jax.jit(Predictor(variant, True).score), song(0, 0.37, 32_000)
    padded = np.pad(audio, (0, 5000), constant_values=np.nan)
    young_score, old_score = (
        compute_score(variables, padded, jaxpref.describe(age=age), len(audio)) for age in (20, 60)
    )
    assert compute_score(variables, audio, jaxpref.describe(age=20)) == approx_scalar(young_score, rel=1e-4, abs=1e-4)
    assert (young_score == old_score) == (variant == "ao")
    extra_input_count = {"as_l": 6, "as_p": 8}.get(variant, 0)
    assert variables["params"]["head"]["hidden"]["kernel"].shape == (512 + extra_input_count, 512)
