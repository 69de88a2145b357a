"""The layers of a `sequence` head that read single tokens. On a host they would take longer than the GPU's scoring."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from detectors.engine.device import Device
from detectors.ensemble.sequences import LOG_FLOOR, Sequences
from detectors.settings import EngineSettings

TEXTS_AT_ONCE = {"cpu": 8, "cuda": 512}


def token_means(texts: Sequences, layers: Sequence[np.ndarray], settings: EngineSettings) -> np.ndarray:
    """What the next layer reads of each text. The last row of a layer is its bias."""
    device = Device.choose(settings)
    weights = [torch.tensor(layer, dtype=torch.float32, device=device.type) for layer in layers]
    edges, step = np.append(0, texts.lengths.cumsum()), TEXTS_AT_ONCE[device.type]

    def means(first: int) -> np.ndarray:
        own = edges[first : first + step + 1]
        units = torch.from_numpy(texts.tokens[own[0] : own[-1]]).to(device.type)
        for layer in weights:
            units = torch.addmm(layer[-1], units, layer[:-1]).relu_()
        offsets = torch.tensor(own - own[0], device=device.type)
        return beside_logs(torch.segment_reduce(units, "mean", offsets=offsets)).cpu().numpy()

    lots = device.map(means, range(0, len(texts.lengths), step), repeatable=True)
    return np.concatenate([np.zeros((0, 2 * layers[-1].shape[1])), *lots])


def beside_logs(means: Tensor) -> Tensor:
    return torch.stack([means, (means + LOG_FLOOR).log()], -1).flatten(-2)
