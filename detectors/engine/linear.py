"""The fastest matrix route for the device, swapped into stock models."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from detectors.engine.device import Device
from detectors.engine.int8 import MIXED, Coder, Int8Product, lane

LEAST_INT8_WIDTH = 128  # of a layer: a narrower one gains nothing
LEAST_INT8_SAMPLES = 64


@dataclass(frozen=True)
class Activation:
    function: Callable[[Tensor], Tensor]
    onednn_name: str
    onednn_algorithm: str = ""


_NONE = Activation(lambda x: x, "none")
_TANH_GELU = Activation(partial(F.gelu, approximate="tanh"), "gelu", "tanh")
_SILU = Activation(F.silu, "swish")
_ACTIVATIONS = {  # by class name
    "NewGELUActivation": _TANH_GELU,
    "GELUTanh": _TANH_GELU,
    "GELUActivation": Activation(F.gelu, "gelu", "none"),
    "ReLU": Activation(F.relu, "relu"),
    "SiLU": _SILU,
    "SiLUActivation": _SILU,
}
# Sibling modules, where the second is applied to the output of the first and to nothing else.
_LINEAR_THEN_ACTIVATION = {
    "c_fc": "act",  # GPT-2, GPT-Neo
    "fc_in": "act",  # GPT-J
    "dense_h_to_4h": "act",  # NeoX, Falcon
    "fc1": "activation_fn",  # OPT, Phi
    "gate_proj": "act_fn",  # Llama, Qwen, Gemma
    "wi": "act",  # T5
    "wi_0": "act",  # T5 1.1, mT5
    "dense": "intermediate_act_fn",  # BERT, RoBERTa
}


def _prefers_onednn(device: Device, dtype: torch.dtype) -> bool:
    """Without AVX-512, torch's own product is the faster."""
    is_wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return (
        is_wide
        and torch.backends.mkldnn.is_available()
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


class TunedLinear(nn.Module):
    """A linear layer and its activation, in the precision of `Device.computing_in`, and in float32 outside that."""

    def __init__(self, weight: Tensor, bias: Tensor | None, device: Device, activation: Activation = _NONE) -> None:
        super().__init__()
        self.weight = torch.empty(0)  # some models read its dtype
        self.activation = activation
        self.offset = None if bias is None else bias.detach().to(device.type, torch.float32, copy=True)
        self.routes: dict[torch.dtype, Tensor] = {}
        self.int8: Int8Product | None = None  # see `preparing_int8`
        stored, dtypes = None, [dtype for dtype in device.dtypes if dtype.is_floating_point]
        for dtype in sorted(dtypes, key=lambda dtype: -dtype.itemsize):
            if _prefers_onednn(device, dtype):
                self.routes[dtype] = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), 256)
            elif device.type == "cpu" and len(dtypes) == 1:
                self.routes[dtype] = weight.to(dtype)
            else:  # a checkpoint that was saved in bfloat16 serves both routes from one copy
                stored = _narrowest(weight.to(device.type)) if stored is None else stored
                self.routes[dtype] = stored if dtype == torch.float32 else stored.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        if self.int8 is not None and lane.is_on:
            return self.activation.function(self.int8(x))
        dtype = torch.bfloat16 if torch.is_autocast_enabled(x.device.type) else torch.float32
        weight, activation = self.routes[dtype], self.activation
        if weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise.default(
                x.to(dtype), weight, self.offset, activation.onednn_name, [], activation.onednn_algorithm
            )
        if weight.is_cuda and dtype == torch.bfloat16 and activation is _TANH_GELU and self.offset is not None:
            rows = x.to(dtype).flatten(0, -2)  # cuBLAS applies this activation as it writes the product
            return torch._addmm_activation(self.offset.to(dtype), rows, weight.T, use_gelu=True).view(*x.shape[:-1], -1)
        return activation.function(F.linear(x.to(dtype), weight.to(dtype), self.offset))


def _narrowest(weight: Tensor) -> Tensor:
    """The weight in 16 bits, if that loses nothing."""
    for dtype in (torch.bfloat16, torch.float16):
        if torch.equal(weight.to(dtype).float(), weight):
            return weight.to(dtype)
    return weight


@torch.no_grad()
def swap_linears(model: nn.Module, device: Device) -> None:
    """Replace the linear layers of a float32 model, one at a time so that the old weights are freed, and move it."""
    for name, child in model._modules.items():
        if isinstance(child, nn.Linear | Conv1D):
            sibling = _LINEAR_THEN_ACTIVATION.get(name, "")
            activation = _ACTIVATIONS.get(type(getattr(model, sibling, None)).__name__, _NONE)
            if activation is not _NONE:
                model._modules[sibling] = nn.Identity()
            weight = child.weight.T if isinstance(child, Conv1D) else child.weight
            model._modules[name] = TunedLinear(weight.detach(), child.bias, device, activation)
        elif child is not None:
            swap_linears(child, device)
    model.to(device.type)


@contextmanager
def preparing_int8(model: nn.Module, device: Device) -> Iterator[None]:
    """Gives the tuned layers their int8 products, fitted to the inputs that they see inside."""
    samples: dict[TunedLinear, list[Tensor]] = defaultdict(list)
    with ExitStack() as hooks:
        for layer in model.modules() if torch.int8 in device.dtypes else ():
            if isinstance(layer, TunedLinear):
                hooks.enter_context(layer.register_forward_pre_hook(lambda own, inputs: samples[own].append(inputs[0])))
        yield
    coders: dict[tuple[int, ...], Coder] = {}  # layers with the same inputs share one
    for layer, seen in samples.items():
        weight, tokens = layer.routes[torch.float32].to_dense(), sum(each[..., 0].numel() for each in seen)
        if min(weight.shape) >= LEAST_INT8_WIDTH and not weight.shape[1] % MIXED and tokens >= LEAST_INT8_SAMPLES:
            if (inputs := tuple(map(id, seen))) not in coders:
                coders[inputs] = Coder(seen)
            layer.int8 = Int8Product(weight, layer.offset, coders[inputs])
