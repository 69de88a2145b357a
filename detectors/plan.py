"""From a request to its stages: first the models are found and checked, then a pure function lays out the work."""

from collections.abc import Mapping

from detectors import endpoint
from detectors.errors import InputError
from detectors.hub import Checkpoint, Model
from detectors.needs import Need, Statistic
from detectors.request import Request
from detectors.rewriting import Masking
from detectors.sampling import Sampling
from detectors.stages.base import Stage
from detectors.stages.gate import BOTH_ROUNDS, EXPECTED_SHARE, FIRST_ROUND
from detectors.stages.measure import Classify, Encode, HashNgrams, Score, ScoreRemotely
from detectors.stages.rewrite import Rewrite
from detectors.stages.split import Split
from detectors.stages.stack import Assemble

LONGEST_DEFAULT_WINDOW = 2048


def find_checkpoints(request: Request, revisions: Mapping[str, str] | None = None) -> dict[str, Checkpoint]:
    """Every local model of the request. A hub model keeps its revision in `revisions` or in the ensemble."""
    revisions = {**(revisions or {}), **(request.ensemble.revisions if request.ensemble else {})}
    scorers = [] if request.settings.endpoint else [name for group in request.scorer_groups for name in group]
    names = filter(None, [*scorers, request.filler, *request.classifiers, *request.encoders])
    return {name: Checkpoint.find(name, revisions.get(name)) for name in names}


def inspect_models(request: Request, checkpoints: Mapping[str, Checkpoint]) -> dict[str, Model]:
    """Refuse models that cannot do their part, before any weights are fetched."""
    from detectors.engine.encoders import machine_class
    from detectors.engine.filler import sentinel_ids
    from detectors.engine.loading import inspect, load_config
    from detectors.engine.tokens import Tokenizer, shared_tokenizer

    settings = request.settings
    models: dict[str, Model] = {}
    for group in request.scorer_groups:
        if settings.endpoint:
            endpoint.Endpoint(settings.endpoint, group[0], settings.api_key_env).check(offsets=bool(request.gate))
        else:
            models |= {name: inspect(checkpoints[name], "causal") for name in group}
            shared_tokenizer([checkpoints[name] for name in group])
    if request.filler:
        models[request.filler] = inspect(checkpoints[request.filler], "filler")
        sentinel_ids(Tokenizer(checkpoints[request.filler]))
    for name in request.classifiers:
        models[name] = inspect(checkpoints[name], "classifier")
        machine_class(checkpoints[name], settings.classifier_label)
    models |= {name: inspect(checkpoints[name], "encoder") for name in request.encoders}
    for need in request.needs:
        if need.layer and need.layer > (
            depth := load_config(checkpoints[need.model]).get_text_config().num_hidden_layers
        ):
            raise InputError(f"hidden:{need.layer} is beyond {need.model}, which has {depth} layers.")
    return models


def plan(request: Request, models: Mapping[str, Model]) -> list[Stage]:
    settings, engine = request.settings, request.settings.engine()

    def of(model: str) -> tuple[Need, ...]:
        return tuple(need for need in request.needs if need.model == model)

    def rewrite(indices: range, share: float) -> Rewrite:
        filler = models[request.filler] if request.filler else models[settings.scorer[0]].checkpoint
        masking = Masking(settings.mask_rate, settings.span_length, settings.fill_rounds, settings.seed)
        sampling = Sampling(settings.fill_temperature, settings.fill_top_k, settings.fill_top_p)
        return Rewrite(filler, masking, sampling, indices, engine, share, record_cuts=bool(request.gate))

    def score(needs: list[Need], rewrites: float) -> list[Stage]:
        stages: list[Stage] = []
        for group in request.scorer_groups:
            own = tuple(need for need in needs if need.model in group)
            if settings.endpoint:
                stages.append(ScoreRemotely(own, rewrites, settings.endpoint, settings.api_key_env))
            else:
                stages.append(Score(own, rewrites, tuple(models[name] for name in group), engine))
        return stages

    stages: list[Stage] = [_split(request, models)]
    first_round = (settings.perturbations or FIRST_ROUND) if request.join.rewrites else 0
    if first_round:
        stages.append(rewrite(range(first_round), 1.0))
    stages += score(list(request.needs), first_round)
    if request.gate:
        second_round = range(FIRST_ROUND, BOTH_ROUNDS)
        stages += [request.gate, rewrite(second_round, EXPECTED_SHARE)]
        stages += score([need for need in request.needs if need.of_rewrites], len(second_round) * EXPECTED_SHARE)
    stages += [Classify(of(name), 0, models[name], settings.classifier_label, engine) for name in request.classifiers]
    stages += [Encode(of(name), 0, models[name], engine) for name in request.encoders]
    stages += [HashNgrams(of(name), 0) for name in request.models_giving(Statistic.NGRAMS)]
    if request.members:
        stages.append(Assemble(request.members, request.ensemble.stack if request.ensemble else None))
    return [*stages, request.join]


def _split(request: Request, models: Mapping[str, Model]) -> Split:
    """Windows follow the first scorer, or without one the first other model."""
    settings, lead = request.settings, models.get(request.join.length.model)
    if lead is None:
        return Split(None, settings.window_tokens or endpoint.CONTEXT, settings.max_windows, settings.normalise)
    tokens = min(settings.window_tokens or LONGEST_DEFAULT_WINDOW, lead.context)
    return Split(lead.checkpoint, tokens, settings.max_windows, settings.normalise)
