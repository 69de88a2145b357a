"""A causal LM as a stock trunk and a separate head, tuned as far as a check against its own logits allows."""

import logging
import math
from typing import Any

import torch
from torch import Tensor, nn

from detectors.engine.attention import use_block_attention
from detectors.engine.device import Device
from detectors.engine.linear import TunedLinear, swap_linears
from detectors.engine.loading import load_weights
from detectors.engine.tokens import Tokenizer
from detectors.errors import InputError
from detectors.hub import Model

log = logging.getLogger(__name__)

TOLERANCE = 0.01  # on the mean log-prob of a text, under `--precision auto`
SIGMAS = 4.0  # standard deviations of the rounding error that must fit in it

_PROBE_TOKENS = 24
_PROBE = (
    "The harbour master said on Monday that two of the five cranes would stay idle until spare parts arrive by sea.",
    "honestly i gave up on the tomatoes this year, the slugs got there first and my neighbour's cat dug up the rest",
    "We measured the resistance of 40 copper samples between 4 K and 300 K, and found no sign of the predicted dip.",
    '"Nobody has opened that door since your grandfather died," she whispered, holding out a small, blackened key.',
    "To reset the device, hold both buttons for ten seconds. When the light turns amber, release them and wait.",
    "In 1847 the town had three mills, a tannery and a school; by the turn of the century only the school remained.",
    "Free delivery on orders over $35. Sizes run small, so order one up! Returns are accepted within thirty days.",
    "A good plan leaves room for surprises, because the most important decisions are often made with little time.",
)


class CentredHead(nn.Module):
    """The output layer less a typical row. The softmax is unchanged, but logits near zero survive bfloat16."""

    def __init__(self, stock: nn.Linear, typical: Tensor, device: Device) -> None:
        super().__init__()
        self.rows, self.centre = nn.Buffer(stock.weight.detach()), nn.Buffer(typical @ stock.weight)
        bias = None if stock.bias is None else stock.bias - typical @ stock.bias
        self.linear = TunedLinear(self.rows - self.centre, bias, device)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.linear(hidden)

    def exact(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The logit of one token a row, in float32."""
        logits = (hidden * (self.rows[targets] - self.centre)).sum(-1)
        return logits if self.linear.offset is None else logits + self.linear.offset[targets]


class CausalLM:
    def __init__(self, spec: Model, tokenizer: Tokenizer, device: Device) -> None:
        self.name, self.device = spec.checkpoint.name, device
        self.model: Any = load_weights(spec.checkpoint, "causal")
        self.head: CentredHead | None = None  # None where the logits are more than a linear map of the trunk's output
        self.least_bfloat16_tokens = 0.0 if torch.bfloat16 in device.dtypes else math.inf

        width = min(_PROBE_TOKENS, spec.context)
        probe = torch.tensor([(tokenizer.prefix + ids * width)[:width] for ids in tokenizer.encode(_PROBE)])
        with torch.no_grad():
            try:
                self._tune(probe)
            except InputError:
                raise
            except (RuntimeError, AttributeError, TypeError, ValueError, IndexError) as error:
                log.info("%s runs as stock transformers in float32: %s", self.name, error)
                self.model, self.head = load_weights(spec.checkpoint, "causal").to(device.type), None
                self.least_bfloat16_tokens = math.inf

    def dtype_for(self, tokens: int) -> torch.dtype:
        """Rounding errors average out over a text, so only short texts need float32."""
        return torch.bfloat16 if tokens >= self.least_bfloat16_tokens else torch.float32

    def states(self, ids: Tensor) -> Tensor:
        """What `logits` takes, for each position. Rows may be padded on the right: no token attends to later ones."""
        if self.head is None:
            return self.model(ids, use_cache=False).logits
        return self.model.base_model(ids, use_cache=False).last_hidden_state

    def logits(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """All logits, in the working precision, and those of the targets in float32."""
        if self.head is None:
            return states.clamp(min=-1e4), states.gather(-1, targets[..., None])[..., 0].float()
        return self.head(states), self.head.exact(states, targets)

    def _tune(self, probe: Tensor) -> None:
        sample = probe[:2]
        expected = self.model(sample, use_cache=False).logits.log_softmax(-1)
        device = self.device
        stock_head = self.model.get_output_embeddings()
        if self._head_is_linear(stock_head, sample, expected):
            self.head = CentredHead(stock_head, expected.exp().mean((0, 1)), device)
            self.model.set_output_embeddings(self.head)
        swap_linears(self.model, device)
        if self.model.is_backend_compatible():  # others may test for the name "sdpa" in their own code
            use_block_attention(self.model, device)

        probe = probe.to(device.type)
        results = {dtype: self._log_probs(probe, dtype) for dtype in device.dtypes}
        finest = device.dtypes[-1]
        stock = expected[:, :-1].gather(-1, sample[:, 1:, None])[..., 0]
        if not (results[finest][:2].cpu() - stock).abs().mean() < (1e-3 if finest == torch.float32 else 0.2):
            raise ValueError("the tuned layers do not reproduce its logits")
        if len(results) == 2:
            self.least_bfloat16_tokens = tokens_to_keep_tolerance(results[torch.bfloat16] - results[torch.float32])

    def _head_is_linear(self, head: nn.Module | None, sample: Tensor, expected: Tensor) -> bool:
        """Also refuses a model that looks ahead: the trunk is run on a prefix, and must agree with the whole."""
        prefix = sample[:, : sample.shape[1] // 2]
        expected = expected[:, : prefix.shape[1]]

        def agrees(logits: Tensor) -> bool:
            return logits.shape == expected.shape and torch.allclose(logits.log_softmax(-1), expected, atol=2e-3)

        capped = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        if isinstance(head, nn.Linear) and not capped:
            hidden = getattr(self.model.base_model(prefix, use_cache=False), "last_hidden_state", None)
            if hidden is not None and hidden.shape[-1] == head.in_features and agrees(head(hidden)):
                return True
        if not agrees(self.model(prefix, use_cache=False).logits):
            raise InputError(f"The model {self.name} is not causal: its predictions depend on later tokens.")
        return False

    def _log_probs(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        targets = ids[:, 1:]
        with self.device.computing_in(dtype):
            logits, exact = self.logits(self.states(ids)[:, :-1], targets)
        return (
            logits.float()
            .scatter_(-1, targets[..., None], exact[..., None])
            .log_softmax(-1)
            .gather(-1, targets[..., None])[..., 0]
        )


def tokens_to_keep_tolerance(errors: Tensor) -> float:
    """The shortest text whose mean log-prob keeps the tolerance, given errors by (text, position).

    The first position, which has huge activations, errs most. The mean over n tokens has the standard deviation
    sqrt(first + n * later) / n, with these two variances.
    """
    first, later = errors[:, 0].square().mean().item(), errors[:, 1:].square().mean().item()
    if not errors[:, 1:].mean().abs() < TOLERANCE or not math.isfinite(first):  # a bias does not average out
        return math.inf
    allowed = (TOLERANCE / SIGMAS) ** 2
    return (later + math.sqrt(later**2 + 4 * allowed * first)) / (2 * allowed)
