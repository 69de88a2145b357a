"""A causal LM's output layer, arranged so that low precision does little harm."""

import torch.nn.functional as F
from torch import Tensor, nn

from detectors.engine.device import Device
from detectors.engine.linear import TunedLinear


class CentredHead(nn.Module):
    """The output layer less a typical row. The softmax is unchanged, but logits near zero survive rounding."""

    def __init__(self, stock: nn.Linear, typical: Tensor, device: Device) -> None:
        """`typical` is the mean next-token distribution over a sample of text."""
        super().__init__()
        self.rows, self.centre = nn.Buffer(stock.weight.detach()), nn.Buffer(typical @ stock.weight)
        bias = None if stock.bias is None else stock.bias - typical @ stock.bias
        # A GPU multiplies several times faster if the rows are a round number, which GPT-2's 50,257 is not.
        spare = -len(self.rows) % 64 if device.type == "cuda" else 0
        weight = F.pad(self.rows - self.centre, (0, 0, 0, spare))
        self.linear = TunedLinear(weight, None if bias is None else F.pad(bias, (0, spare)), device)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.linear(hidden)[..., : len(self.rows)]

    def exact(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The logit of one token a row, in float32. Rounding then touches only the sum over the other tokens."""
        logits = (hidden * (self.rows[targets] - self.centre)).sum(-1)
        return logits if self.linear.offset is None else logits + self.linear.offset[targets]
