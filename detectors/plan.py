"""From a request to its stages: first the models are found and checked, then a pure function lays out the work."""

import sys
from collections.abc import Mapping

from detectors import endpoint
from detectors.errors import InputError
from detectors.hub import Checkpoint, Model
from detectors.measurement import Measurement
from detectors.needs import Need, Statistic
from detectors.request import Request
from detectors.rewriting import Masking
from detectors.sampling import Sampling
from detectors.stages.base import Finish, Stage
from detectors.stages.gate import BOTH_ROUNDS, EXPECTED_SHARE, FIRST_ROUND
from detectors.stages.judge import Judge
from detectors.stages.measure import Classify, Encode, HashNgrams, Score, ScoreRemotely
from detectors.stages.mend import Mend, is_mended
from detectors.stages.rewrite import Rewrite
from detectors.stages.split import Split
from detectors.stages.survey import Survey
from detectors.stages.tiers import CloseTier, OnPassages, OpenTier
from detectors.stages.vectors import Assemble

LONGEST_DEFAULT_WINDOW = 2048


def find_checkpoints(request: Request, revisions: Mapping[str, str] | None = None) -> dict[str, Checkpoint]:
    """Every local model of the request. A hub model keeps its revision in `revisions` or in the ensemble."""
    revisions = {**(revisions or {}), **(request.cascade.ensemble.revisions if request.cascade else {})}
    names = [name for measurement in request.measurements for name in measurement.local_models]
    return {name: Checkpoint.find(name, revisions.get(name)) for name in dict.fromkeys(names)}


def inspect_models(request: Request, checkpoints: Mapping[str, Checkpoint]) -> dict[str, Model]:
    """Refuse models that cannot do their part, before any weights are fetched."""
    with_models = (each for each in request.measurements if each.local_models or each.scorer_groups)
    return {name: model for each in with_models for name, model in _inspect(each, checkpoints).items()}


def plan(request: Request, models: Mapping[str, Model], judge: Judge | None = None) -> list[Stage]:
    """The stages from a table with `TEXT` to one with the request's columns."""
    cascade = request.cascade
    stages: list[Stage] = [Survey(cascade.cutter if cascade else None)] if request.surveyed else []
    if request.whole_texts:
        stages += _measure(request.whole_texts, models)
    if cascade:
        for tier, measurement in enumerate(cascade.measurements):
            stages.append(OpenTier(cascade.ensemble, tier, cascade.gated))
            close = CloseTier(cascade.ensemble.stack, tier, measurement.members, measurement.settings.engine())
            inner = [*_measure(measurement, models), close]
            if is_mended(cascade.ensemble.passage_words, cascade.ensemble.languages) and measurement.local_models:
                inner.insert(0, Mend(models[measurement.local_models[0]].checkpoint))
            stages += [OnPassages(stage, cascade.share(tier)) for stage in inner]
        stages.append(cascade.gather)
    return [*stages, Finish(request.schema), *filter(None, [judge])]


def _inspect(measurement: Measurement, checkpoints: Mapping[str, Checkpoint]) -> dict[str, Model]:
    from detectors.engine.encoders import machine_class
    from detectors.engine.filler import sentinel_ids
    from detectors.engine.loading import inspect
    from detectors.engine.tokens import Tokenizer, shared_tokenizer

    settings = measurement.settings
    models: dict[str, Model] = {}
    for group in measurement.scorer_groups:
        if settings.endpoint:
            endpoint.Endpoint(settings.endpoint, group[0], settings.api_key_env).check(offsets=bool(measurement.gate))
        else:
            models |= {name: inspect(checkpoints[name], "causal") for name in group}
            shared_tokenizer([checkpoints[name] for name in group])
    if measurement.filler:
        models[measurement.filler] = inspect(checkpoints[measurement.filler], "filler")
        sentinel_ids(Tokenizer.of(checkpoints[measurement.filler]))
    for name in measurement.classifiers:
        models[name] = inspect(checkpoints[name], "classifier")
        machine_class(checkpoints[name], settings.classifier_label)
    models |= {name: inspect(checkpoints[name], "encoder") for name in measurement.encoders}
    for need in measurement.needs:
        if need.layer and need.layer > models[need.model].layers:
            raise InputError(
                f"hidden:{need.layer} is beyond {need.model}, which has {models[need.model].layers} layers."
            )
    return models


def _measure(measurement: Measurement, models: Mapping[str, Model]) -> list[Stage]:
    settings, engine = measurement.settings, measurement.settings.engine()

    def of(model: str) -> tuple[Need, ...]:
        return tuple(need for need in measurement.needs if need.model == model)

    def rewrite(indices: range, share: float) -> Rewrite:
        filler = models[measurement.filler] if measurement.filler else models[settings.scorer[0]].checkpoint
        masking = Masking(settings.mask_rate, settings.span_length, settings.fill_rounds, settings.seed)
        sampling = Sampling(settings.fill_temperature, settings.fill_top_k, settings.fill_top_p)
        return Rewrite(filler, masking, sampling, indices, engine, share, record_cuts=bool(measurement.gate))

    def score(needs: list[Need], rewrites: float) -> list[Stage]:
        stages: list[Stage] = []
        for group in measurement.scorer_groups:
            own = tuple(need for need in needs if need.model in group)
            if settings.endpoint:
                stages.append(ScoreRemotely(own, rewrites, settings.endpoint, settings.api_key_env))
            else:
                stages.append(Score(own, rewrites, tuple(models[name] for name in group), engine))
        return stages

    stages: list[Stage] = [_split(measurement, models)]
    first_round = (settings.perturbations or FIRST_ROUND) if measurement.join.rewrites else 0
    if first_round:
        stages.append(rewrite(range(first_round), 1.0))
    stages += score(list(measurement.needs), first_round)
    if measurement.gate:
        second_round = range(FIRST_ROUND, BOTH_ROUNDS)
        stages += [measurement.gate, rewrite(second_round, EXPECTED_SHARE)]
        stages += score([need for need in measurement.needs if need.of_rewrites], len(second_round) * EXPECTED_SHARE)
    stages += [
        Classify(of(name), 0, models[name], settings.classifier_label, engine) for name in measurement.classifiers
    ]
    stages += [Encode(of(name), 0, models[name], engine) for name in measurement.encoders]
    stages += [HashNgrams(of(name)) for name in measurement.models_giving(Statistic.NGRAMS)]
    if measurement.members:
        stages.append(Assemble(measurement.members))
    return [*stages, measurement.join]


def _split(measurement: Measurement, models: Mapping[str, Model]) -> Split:
    """Windows follow the first scorer, or without one the first other model."""
    settings, lead = measurement.settings, models.get(measurement.join.length.model)
    if lead is None:
        return Split(
            None,
            settings.window_tokens or (endpoint.CONTEXT if settings.endpoint else sys.maxsize),
            settings.max_windows,
        )
    tokens = min(settings.window_tokens or LONGEST_DEFAULT_WINDOW, lead.context)
    return Split(lead.checkpoint, tokens, settings.max_windows)
