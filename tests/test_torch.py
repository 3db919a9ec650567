"""The PyTorch adapter, with real PyTorch on the CPU. All tests use one shape, that of the example, to compile once."""

import copy
import json
import os
import pickle
from importlib import import_module
from importlib.util import find_spec

import jax
import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.scenes.synthesis import song
from tests.support import add_noise, make_music, run_script
from tests.test_examples import run_example

pytestmark = pytest.mark.usefixtures("cpu_backend")

SAMPLE_RATE = 16_000
TARGETS = np.stack([song(seed, 0.768, SAMPLE_RATE) for seed in range(3)])
PREDICTIONS = np.stack([add_noise(target, snr) for target, snr in zip(TARGETS, (20, 30, 40), strict=True)])


@pytest.fixture(scope="module")
def torch():
    """Imported here, so that the processes that only collect this module do not load PyTorch."""
    if not all(map(find_spec, ("torch", "torchmetrics", "lightning"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the torch and dev-torch extras")
    return import_module("torch")


@pytest.fixture
def compute_loss(torch):
    return jaxpeaq.torch.PerceptualLoss(sample_rate=SAMPLE_RATE)


@pytest.fixture
def metric(torch):
    return jaxpeaq.torch.PerceptualGrades("two_f", sample_rate=SAMPLE_RATE)


def score_clips(predictions, lengths):
    """Returns the `mushra` of each of three clips, from the program that the metric compiles."""
    options = {"lengths": np.int32(lengths), "model": "two_f", "sample_rate": SAMPLE_RATE}
    signals = (jax.dlpack.from_dlpack(x[:, None].copy()) for x in (TARGETS, predictions))
    return np.asarray(jaxpeaq.score_batch(*signals, **options)["mushra"])


def test_loss_and_gradients_equal_those_of_jax(torch):
    weights = np.float32([0.3, 1, -2])

    @jax.jit
    def compute_expected(targets, predictions):
        losses, pullback = jax.vjp(
            jax.vmap(lambda *pair: jaxpeaq.loss(*pair, sample_rate=SAMPLE_RATE)), targets, predictions
        )
        return losses, *pullback(weights)

    target, prediction = (torch.tensor(x, requires_grad=True) for x in (TARGETS, PREDICTIONS))
    losses = jaxpeaq.torch.PerceptualLoss(SAMPLE_RATE, reduction="none")(prediction, target)
    losses.backward(torch.tensor(weights))
    actual_values = losses.detach(), target.grad, prediction.grad
    for actual, expected in zip(actual_values, compute_expected(TARGETS, PREDICTIONS), strict=True):
        assert np.linalg.norm(actual.numpy() - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float16", "float64"])
def test_loss_takes_any_float_dtype_and_strides_under_autocast(torch, compute_loss, dtype_name):
    interleaved = torch.tensor(PREDICTIONS.T.copy()).to(getattr(torch, dtype_name)).requires_grad_()
    contiguous = interleaved.detach().T.float().contiguous().requires_grad_()
    with torch.autocast("cpu"):
        actual = compute_loss(interleaved.T, torch.tensor(TARGETS))
    expected = compute_loss(contiguous, torch.tensor(TARGETS))
    assert actual.dtype == torch.float32 and actual.shape == () and actual == expected
    actual *= 1024  # in place, as a loss scaler may
    (actual + 1024 * expected).backward()
    assert torch.equal(interleaved.grad.T, contiguous.grad.to(interleaved.dtype)) and contiguous.grad.any()


def test_loss_ignores_padding_in_its_value_and_gradient(torch, compute_loss):
    results = []
    for sample_count in (9_000, 12_288):
        prediction = torch.tensor(PREDICTIONS[:, :sample_count], requires_grad=True)
        loss = compute_loss(prediction, torch.tensor(TARGETS[:, :sample_count]), torch.tensor([9_000, 5_000, 100]))
        loss.backward()
        assert prediction.grad[1, :5_000].all() and not prediction.grad[1, 5_000:].any()
        results.append(loss.item())
    assert results[0] == results[1]


def test_invalid_tensors_raise_an_error_that_names_the_cause(torch, compute_loss):
    target = torch.tensor(TARGETS)
    for arguments, message_pattern in [
        ((target.short(), target), "prediction must be a floating-point tensor"),
        ((target, TARGETS), "target must be .* not ndarray"),
        ((target[:, 1:], target), "pad or trim"),
        ((target[..., None], target[..., None]), "channels, samples"),
        ((target, target, [1]), "3 integers"),
        ((target.to("meta"), target), "one device"),
        ((target.to("meta"), target.to("meta")), "no backend"),
    ]:
        with pytest.raises(jaxpeaq.InputError, match=message_pattern):
            compute_loss(*arguments)
    with pytest.raises(jaxpeaq.InputError, match="reduction"):
        jaxpeaq.torch.PerceptualLoss(reduction="max")


def test_metric_averages_the_measurable_clips_of_all_batches(torch, metric):
    prediction, target = torch.tensor(PREDICTIONS, requires_grad=True), torch.tensor(TARGETS)
    metric.update(prediction[:, :12_000], target[:, :12_000])
    metric = pickle.loads(pickle.dumps(copy.deepcopy(metric)))
    batch_result = metric(prediction, target, torch.tensor([12_288, 11_000, 4_000]))
    first_scores, second_scores = (
        score_clips(PREDICTIONS, [12_000] * 3),
        score_clips(PREDICTIONS, [12_288, 11_000, 4_000]),
    )
    result = metric.compute()
    assert batch_result["mushra"].item() == pytest.approx(second_scores[:2].mean(), abs=1e-3)
    assert result["mushra"].item() == pytest.approx(np.mean([*first_scores, *second_scores[:2]]), abs=1e-3)
    assert (result["measured_count"], result["unmeasurable_count"]) == (5, 1)


def test_lightning_module_of_the_manual_averages_over_ddp_processes(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", jax.config.jax_compilation_cache_dir)
    predictions = [PREDICTIONS, add_noise(TARGETS, 25)]
    lengths = [[12_288, 11_000, 4_000], [12_000] * 3]
    signals = (torch.tensor(np.concatenate(x))[:, None] for x in (predictions, [TARGETS] * 2))
    torch.save((*signals, torch.tensor(lengths).ravel()), tmp_path / "clips.pt")
    expected = np.nanmean(list(map(score_clips, predictions, lengths)))
    run_script("validate_with_ddp", tmp_path)
    for rank in range(2):
        result = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (result["measured_count"], result["unmeasurable_count"]) == (5, 1)
        assert result["mushra"] == pytest.approx(expected, abs=0.01)


def test_array_functions_read_tensors_and_the_loss_names_the_adapter(torch):
    reference = make_music()
    tensors = [torch.tensor(x).bfloat16().requires_grad_() for x in (reference, add_noise(reference, 30))]
    arrays = [tensor.detach().float().numpy() for tensor in tensors]
    assert jaxpeaq.odg(*tensors) == jaxpeaq.odg(*arrays)
    actual, expected = jaxpeaq.score_arrays([tensors, arrays])
    assert actual == expected and not actual["error"]
    with pytest.raises(jaxpeaq.InputError, match="PerceptualLoss"):
        jaxpeaq.loss(*tensors)


def test_adapter_turns_off_preallocation(metric):
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_example_improves_the_grade(torch, capsys):
    grades = run_example("pytorch_training.py", capsys)
    assert grades[-1] > grades[0] + 0.3
