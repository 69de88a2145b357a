"""Trains a bag of small networks side by side. The mean of their log-odds is one wider network, which is returned."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import block_diag
from torch import Tensor, nn

from detectors.engine.device import one_core
from detectors.engine.token_layers import beside_logs
from detectors.ensemble.sequences import STANDARD_LOG_PROB, Sequences
from detectors.needs import Floats

NETWORKS, UNITS, TOKEN_UNITS = 8, 48, 32
TOKENS_A_TEXT = 112  # that a step sees, evenly spread: leaving some out keeps the network from memorising texts
TILT = 0.2  # the spread of the inverse temperatures by which half of the machine texts are resampled
CHECKS = 12  # points of the loss curve

Layers = tuple[np.ndarray, ...]  # the last row of each is its bias
Network = tuple[Floats, float, Layers]  # the weights and the bias of the output, and the rectified layers before it


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, random: torch.Generator) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(NETWORKS, inputs, outputs, generator=random) / (2 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(NETWORKS, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values.expand(NETWORKS, -1, -1), self.weight)

    def joined(self, shared_input: bool, centre: Floats | float = 0, scale: Floats | float = 1) -> np.ndarray:
        """All the networks' weights as one layer, on inputs that are not yet standardised."""
        blocks = self.weight.detach().double().numpy()
        weight = (np.hstack(list(blocks)) if shared_input else block_diag(*blocks)) / np.reshape(scale, (-1, 1))
        return np.vstack([weight, self.bias.detach().numpy().ravel() - np.broadcast_to(centre, len(weight)) @ weight])


class Bag(nn.Module):
    """Called on the numbers of some rows, it gives (network, row, 1) log-odds."""

    batch: int
    steps: int
    rate: float
    output: _Layer

    @abstractmethod
    def optimiser(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def layers(self) -> Layers: ...

    def as_one(self) -> Network:
        output = self.output.joined(False).mean(1)
        return output[:-1], float(output[-1]), self.layers()


class _OnVectors(Bag):
    def __init__(self, features: np.ndarray, random: torch.Generator) -> None:
        super().__init__()
        self.centre, self.scale = features.mean(0), features.std(0) + 1e-6
        self.features = torch.tensor((features - self.centre) / self.scale, dtype=torch.float32)
        self.hidden, self.output = _Layer(features.shape[1], UNITS, random), _Layer(UNITS, 1, random)
        self.batch, self.steps, self.rate = 200, min(max(len(features) // 2, 100), 800), 0.003

    def optimiser(self) -> torch.optim.Optimizer:
        weights, biases = ([getattr(each, name) for each in self.children()] for name in ("weight", "bias"))
        decay = self.features.shape[1] / 100_000  # a wide vector is easier to memorise
        groups: list[dict[str, Any]] = [{"params": weights, "weight_decay": decay}, {"params": biases}]
        return torch.optim.Adam(groups, fused=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.output(self.hidden(self.features[rows]).relu())

    def layers(self) -> Layers:
        return (self.hidden.joined(True, self.centre, self.scale),)


class _OnSequences(Bag):
    """Two layers on each token, their mean over the text, and a layer on that."""

    def __init__(self, features: Sequences, is_machine: np.ndarray, random: torch.Generator) -> None:
        super().__init__()
        self.is_machine = torch.tensor(is_machine)
        self.tokens = torch.from_numpy(features.tokens)
        self.starts, self.lengths = torch.tensor(features.starts), torch.tensor(features.lengths)
        self.first = _Layer(features.shape[1], TOKEN_UNITS, random)
        self.second = _Layer(TOKEN_UNITS, TOKEN_UNITS, random)
        self.norm = nn.BatchNorm1d(NETWORKS * 2 * TOKEN_UNITS, affine=False)
        self.hidden, self.output = _Layer(2 * TOKEN_UNITS, UNITS, random), _Layer(UNITS, 1, random)
        self.batch, self.steps, self.rate = 96, min(max(features.shape[0] // 8, 60), 1000), 0.01
        self.random = random

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)

    def forward(self, rows: Tensor) -> Tensor:
        chosen = self._draw(rows) if self.training else self._spread(rows, TOKENS_A_TEXT)
        units = self.second(self.first(self.tokens.index_select(0, chosen.ravel())).relu_()).relu_()
        means = beside_logs(units.unflatten(1, chosen.shape).mean(2))
        normed = self.norm(means.transpose(0, 1).flatten(1)).unflatten(1, (NETWORKS, -1)).transpose(0, 1)
        return self.output(self.hidden(normed).relu())

    def _draw(self, rows: Tensor) -> Tensor:
        """Favouring its likely or its unlikely tokens makes a machine text pass for one sampled colder or hotter."""
        candidates = self._spread(rows, 4 * TOKENS_A_TEXT)
        is_tilted = self.is_machine[rows, None] & (torch.rand(len(rows), 1, generator=self.random) < 0.5)
        tilts = TILT * torch.randn(len(rows), 1, generator=self.random) * is_tilted
        totals = (tilts * self.tokens[:, STANDARD_LOG_PROB][candidates].clamp(-3, 1.5)).exp().cumsum(1)
        places = torch.searchsorted(totals, self._fractions(rows, TOKENS_A_TEXT) * totals[:, -1:])
        return candidates.gather(1, places.clamp(max=totals.shape[1] - 1))

    def _spread(self, rows: Tensor, count: int) -> Tensor:
        lengths = self.lengths[rows, None]
        return self.starts[rows, None] + (self._fractions(rows, count) * lengths).long().minimum(lengths - 1)

    def _fractions(self, rows: Tensor, count: int) -> Tensor:
        return (torch.arange(count) + torch.rand(len(rows), 1, generator=self.random)) / count

    def layers(self) -> Layers:
        centre, variance = (self.norm.get_buffer(name).numpy() for name in ("running_mean", "running_var"))
        hidden = self.hidden.joined(False, centre, np.sqrt(variance + self.norm.eps))
        return self.first.joined(True), self.second.joined(False), hidden


def bag_for(features: np.ndarray | Sequences, is_machine: np.ndarray, random: torch.Generator) -> Bag:
    if isinstance(features, Sequences):
        return _OnSequences(features, is_machine, random)
    return _OnVectors(features, random)


@one_core()
def train_bag(features: np.ndarray | Sequences, is_machine: np.ndarray, weight: Floats, seed: int) -> list[Network]:
    """The network at even points of its training, up to the end. Rows are drawn by their weights."""
    random = torch.Generator().manual_seed(seed)
    bag = bag_for(features, is_machine, random)
    optimiser, labels = bag.optimiser(), torch.tensor(is_machine, dtype=torch.float32)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, bag.rate, total_steps=bag.steps, pct_start=0.1, cycle_momentum=False
    )
    batches = torch.multinomial(torch.tensor(weight), bag.steps * bag.batch, replacement=True, generator=random)
    networks = []
    for stretch in batches.view(bag.steps, -1).tensor_split(CHECKS):
        for rows in stretch:
            losses = F.binary_cross_entropy_with_logits(bag(rows)[..., 0], labels[rows].expand(NETWORKS, -1))
            optimiser.zero_grad()
            (NETWORKS * losses).backward()
            optimiser.step()
            schedule.step()
        networks.append(bag.as_one())
    return networks
