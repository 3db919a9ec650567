"""`Trainer`: the training states of one fold's runs, with methods that train them for an epoch and evaluate them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxpref.model.cnn6 import BLOCK_CHANNEL_COUNTS
from jaxpref.model.guard import Guard, build_guard
from jaxpref.model.listener_features import FIELD_SUBSETS, fit_scaling, standardise_listeners
from jaxpref.model.preference import PreferenceNetwork
from jaxpref.model.reference_features import (
    compute_baseline_logit,
    compute_reference_features,
    fit_reference_parameters,
)
from jaxpref.study.batches import BatchIndices
from jaxpref.study.folds import split_answers
from jaxpref.study.study import Study
from jaxpref.training import memory_budget, step
from jaxpref.training.batch_assembly import FoldTables
from jaxpref.training.devices import Devices, list_all_devices, replicate_tree
from jaxpref.training.epoch import RunArrays
from jaxpref.training.executor import ArrayCache, EpochExecutor, StageBatches, stack_batches
from jaxpref.training.settings import Settings

_MAX_GUARD_ANSWERS = 1024  # for A+S-E, which encodes the clips again for each listener


class Trainer:
    """The models, data split and compiled program of runs that differ only in their seed.

    Each list, and axis 0 of each result, has one entry for each seed. The arrays of a state are never modified, so
    another thread can save them while training continues.
    """

    def __init__(
        self,
        study: Study,
        settings: Settings,
        encoder_variables: step.VariableTree | None,
        array_cache: ArrayCache | None = None,
        devices: Devices = (),
        seeds: Sequence[int] = (),
    ) -> None:
        """Prepares the fold on the host. The devices are first used when `states` is read.

        Args:
            study: the answers and clips.
            settings: the runs' settings.
            encoder_variables: from `load_panns`, or None for a randomly initialised encoder.
            array_cache: a dictionary through which runs with one `study` and `encoder_variables` reuse device arrays.
            devices: by default, all devices of all processes.
            seeds: by default, `settings.seed` alone. `memory_budget.get_seed_group_size` limits their number.
        """
        self.study, self.settings, self.seeds = study, settings, seeds or [settings.seed]
        self.devices = devices or list_all_devices()
        self.on_progress: Callable[[int], Any] = lambda _: None  # See `EpochExecutor.run_batches`.
        self._array_cache = {} if array_cache is None else array_cache
        self._pretrained = {
            collection: {name: modules[name] for name in step.ENCODER_MODULE_NAMES}
            for collection, modules in (encoder_variables or {}).items()
        }
        self.split = split_answers(study, settings.fold, settings.folds_by)
        training_listeners = study.listeners[np.unique(study.listener_indices[self.split.train])]
        scaling = fit_scaling(training_listeners, FIELD_SUBSETS[settings.listener_fields])
        self.fitted_variables: step.VariableTree = {"listeners": scaling}  # what prediction needs besides the network
        self._baseline_logits, reference_features = np.zeros(len(study.clips), np.float32), None
        if settings.with_reference:
            measures = study.get_measures().values
            self.fitted_variables["reference"] = fit_reference_parameters(measures, study.pairs[self.split.train])
            self._baseline_logits = compute_baseline_logit(measures)
            reference_features = compute_reference_features(measures, self.fitted_variables["reference"])
        self._host_tables = FoldTables(standardise_listeners(study.listeners, scaling), reference_features)
        self._reference_feature_count = 0 if reference_features is None else reference_features.shape[1]

        training_batcher, self._clip_batcher, scoring_batcher = memory_budget.build_batchers(
            study, settings, len(self.devices)
        )
        assert training_batcher and scoring_batcher
        self.batcher, self._scoring_batcher = training_batcher, scoring_batcher
        self._network = PreferenceNetwork(settings.variant, frozen=settings.freeze_encoder, dtype=settings.precision)
        all_answers = np.arange(len(study.pairs))
        training_plan = self.batcher.plan_shuffled_batches(all_answers, np.random.default_rng(0))
        batches = self._plan_evaluation(all_answers)[1]
        batches["training"] = self._index_training([training_plan] * len(self.seeds))
        batchers: dict[str, Any] = {
            "training": self.batcher,
            "encoding": self._clip_batcher,
            "scoring": scoring_batcher,
        }
        stages = {name: (batchers[name], stage_batches) for name, stage_batches in batches.items()}
        self._executor = EpochExecutor(study, self._network, stages, self.devices, self._array_cache)
        self._validation_plan = self._plan_evaluation(self.split.validation)

    def _get_cached(self, key: tuple[Any, ...], compute_arrays: Callable[[], Any]) -> Any:
        if (key, self.devices) not in self._array_cache:
            self._array_cache[key, self.devices] = replicate_tree(compute_arrays(), self.devices)
        return self._array_cache[key, self.devices]

    def _initialise_params(self, seed: int, pretrained: step.VariableTree) -> tuple[Any, Any, Any]:
        variables = step.initialise_variables(self.settings.variant, seed, self._reference_feature_count)
        return step.split_variables(variables, pretrained, self.settings.freeze_encoder)

    @cached_property
    def _initial_values(self) -> list[tuple[step.TrainState, step.VariableTree]]:
        """Each run's initial state and frozen parameters. The latest are cached, for the next fold or arm."""
        key = self._network, self._reference_feature_count, tuple(self.seeds)
        cached_key, runs = self._array_cache.get(("initial values", self.devices), (None, []))
        if cached_key != key:
            pretrained = self._get_cached(("pretrained",), lambda: self._pretrained)
            runs = [replicate_tree(self._initialise_params(seed, pretrained), self.devices) for seed in self.seeds]
            self._array_cache["initial values", self.devices] = key, runs
        optimiser_key = "optimiser", self._network, self._reference_feature_count
        optimiser_state = self._get_cached(optimiser_key, partial(step.initialise_optimiser, runs[0][0]))
        return [(step.TrainState(params, stats, optimiser_state), frozen) for params, stats, frozen in runs]

    @cached_property
    def states(self) -> list[step.TrainState]:
        """The current states, on the devices."""
        return [state for state, _ in self._initial_values]

    @cached_property
    def _tables(self) -> FoldTables:
        return replicate_tree(self._host_tables, self.devices)

    def _make_embedding_table(self) -> np.ndarray | None:
        return np.zeros((len(self.study.clips), BLOCK_CHANNEL_COUNTS[-1]), np.float32) if self._clip_batcher else None

    def _get_embeddings(self, run_index: int) -> Any:
        """Returns a frozen encoder's embeddings, or else the table for the encoding stage to fill."""
        if self.batcher.runs_encoder:
            return self._get_cached(("embedding table", bool(self._clip_batcher)), self._make_embedding_table)
        key = "embeddings", "panns" if self._pretrained else self.seeds[run_index], self.settings.precision
        return self._get_cached(key, partial(self._encode_study, *self._initial_values[run_index]))

    def _encode_study(self, state: step.TrainState, frozen_params: step.VariableTree) -> Any:
        """Returns [clips, 512], from a program that all variants have in common."""
        assert self._clip_batcher
        batches = self._clip_batcher.index_clips(np.arange(len(self.study.clips)))
        stages = {"encoding": (self._clip_batcher, batches)}
        executor = EpochExecutor(self.study, self._network.clone(variant="ao"), stages, self.devices, self._array_cache)
        encoder_state = step.TrainState({}, {name: state.batch_stats[name] for name in frozen_params}, ())
        run = RunArrays(encoder_state, frozen_params, replicate_tree(self._make_embedding_table(), self.devices))
        return executor.run_batches([run], None, {"encoding": batches}, self.on_progress)[0][0].embeddings

    def _build_run(
        self, state: step.TrainState, frozen_params: step.VariableTree, embeddings: Any, seed: int, epoch: int
    ) -> RunArrays:
        if not self.batcher.runs_encoder:  # Under `vmap`, the unused encoder of every seed would be copied.
            frozen_params = {"input_norm": frozen_params["input_norm"]}
        learning_rate = np.float32(self.settings.learning_rate * self.settings.decay**epoch)
        return RunArrays(state, frozen_params, embeddings, np.uint32(seed), learning_rate)

    def _run_batches(
        self, states: Sequence[step.TrainState], epochs: Sequence[int], batches: StageBatches
    ) -> tuple[list[RunArrays], list[np.ndarray], list[np.ndarray]]:
        runs = [
            self._build_run(states[index], self._initial_values[index][1], self._get_embeddings(index), seed, epoch)
            for index, (seed, epoch) in enumerate(zip(self.seeds, epochs, strict=True))
        ]
        return self._executor.run_batches(runs, self._tables, batches, self.on_progress)

    def lower_epoch(self) -> jax.stages.Lowered:
        """Lowers the training program. It runs nothing, so `devices` may be those of a compile-only topology."""
        params, batch_stats, frozen_params = jax.eval_shape(self._initialise_params, 0, self._pretrained)
        state = step.TrainState(params, batch_stats, step.initialise_optimiser(params))
        runs = [self._build_run(state, frozen_params, self._make_embedding_table(), seed, 0) for seed in self.seeds]
        return self._executor.lower_program(runs, self._host_tables)

    def add_frozen_params(self, run_index: int, variables: step.VariableTree) -> step.VariableTree:
        """Returns the complete variables of run `run_index`, from the trainable "params" and the "batch_stats"."""
        return variables | {"params": self._initial_values[run_index][1] | variables["params"]}

    def plan_batches(self, epochs: Sequence[int]) -> list[list[np.ndarray]]:
        """Returns the answer indices of each run's batches. They depend only on its seed and its 0-based epoch."""
        return [
            self.batcher.plan_shuffled_batches(self.split.train, np.random.default_rng([seed, epoch]))
            for seed, epoch in zip(self.seeds, epochs, strict=True)
        ]

    def _index_training(self, plans: Sequence[list[np.ndarray]]) -> list[BatchIndices]:
        steps = [list(map(self.batcher.index_answers, answers)) for answers in zip(*plans, strict=True)]
        return [stack_batches(batches) if len(batches) > 1 else batches[0] for batches in steps]

    def _plan_evaluation(self, answer_indices: np.ndarray) -> tuple[list[np.ndarray], StageBatches]:
        """Returns the answer indices of each scored batch, and the batches of the evaluation's stages."""
        plan = self._scoring_batcher.plan_ordered_batches(answer_indices)
        batches = {"scoring": list(map(self._scoring_batcher.index_answers, plan))}
        if self._clip_batcher and self.batcher.runs_encoder:
            batches["encoding"] = self._clip_batcher.index_clips(np.unique(self.study.pairs[answer_indices]))
        return plan, batches

    def _order_scores(self, scores: list[np.ndarray], plan: list[np.ndarray], answer_indices: np.ndarray) -> np.ndarray:
        """Returns [2, runs, answers]: the scores of the preferred and of the other clips of `answer_indices`."""
        all_scores = np.zeros((len(self.seeds), 2, len(self.study.pairs)), np.float32)
        for batch_scores, batch_indices in zip(scores, plan, strict=True):
            all_scores[..., batch_indices] = batch_scores[..., : len(batch_indices)]
        return all_scores[..., answer_indices].swapaxes(0, 1)

    def train_epoch(
        self, epochs: Sequence[int], plans: Sequence[list[np.ndarray]], *, validate: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Updates `states` once for each batch, and then evaluates the validation answers.

        Args:
            epochs: 0-based. They determine the learning rates.
            plans: from `plan_batches`.
            validate: if False, no answer is evaluated.

        Returns:
            The mean training loss per answer [runs], and the validation margins [runs, answers] of `compute_margins`.
        """
        validation_plan, batches = self._validation_plan if validate else ([], {})
        runs, losses, scores = self._run_batches(
            self.states, epochs, batches | {"training": self._index_training(plans)}
        )
        self.states = [run.state for run in runs]
        mean_losses = np.average(losses, axis=0, weights=np.transpose([list(map(len, plan)) for plan in plans]))
        answer_indices = self.split.validation[: None if validate else 0]
        return mean_losses, np.subtract(*self._order_scores(scores, validation_plan, answer_indices)).astype(float)

    def _score_answers(self, variables: Sequence[step.VariableTree], answer_indices: np.ndarray) -> np.ndarray:
        states = [
            state._replace(
                params={name: run_variables["params"][name] for name in state.params},
                batch_stats=run_variables["batch_stats"],
            )
            for state, run_variables in zip(self.states, variables, strict=True)
        ]
        plan, batches = self._plan_evaluation(answer_indices)
        scores = self._run_batches(replicate_tree(states, self.devices), [0] * len(states), batches)[2]
        return self._order_scores(scores, plan, answer_indices)

    def fit_guards(self, variables: Sequence[step.VariableTree]) -> list[Guard]:
        """Builds the damage guards, which change the score of no clip of the study.

        Args:
            variables: each network's. Its scores on the training and validation answers give its guard's range.

        Returns:
            The `guard` entry of each model's variables.
        """
        candidates = np.random.default_rng(0).permutation(np.r_[self.split.train, self.split.validation])
        answer_indices = candidates[: _MAX_GUARD_ANSWERS if self.batcher.encoder_uses_listener else None]
        baseline_logits = self._baseline_logits[self.study.pairs[answer_indices].T]
        run_scores = self._score_answers(variables, answer_indices).swapaxes(0, 1)
        return [build_guard(scores - baseline_logits, self.study.cues) for scores in run_scores]

    def compute_margins(self, variables: Sequence[step.VariableTree], answer_indices: np.ndarray) -> np.ndarray:
        """Evaluates the networks on full-length clips.

        Args:
            variables: each network's "params" and "batch_stats". Frozen parameters are not read from them.
            answer_indices: [answers], into `study.pairs`.

        Returns:
            float64 [runs, answers]: the predicted log-odds of each observed answer.
        """
        return np.subtract(*self._score_answers(variables, answer_indices)).astype(float)
