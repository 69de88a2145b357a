"""Checks that a checkpoint is the right kind of model, and loads it quietly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from detectors.errors import InputError, first_line
from detectors.hub import Checkpoint, Model

Kind = Literal["causal", "filler", "classifier", "encoder"]

_LOADERS = {
    "causal": transformers.AutoModelForCausalLM,
    "filler": transformers.AutoModelForSeq2SeqLM,
    "classifier": transformers.AutoModelForSequenceClassification,
    "encoder": transformers.AutoModel,
}
_DESCRIPTIONS = {
    "causal": "a causal language model",
    "filler": "a T5 model",
    "classifier": "a sequence classifier",
    "encoder": "a text encoder",
}
_UNSTATED_CONTEXT = 2048
_ENCODER_CONTEXT = 512
_DECODED_PER_TOKEN = 0.25  # tokens that a filler writes for each that it reads, at the default mask rate


@contextmanager
def _reading(checkpoint: Checkpoint) -> Iterator[None]:
    """Silence transformers, and report whatever it makes of damaged or foreign files as bad input."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The model {checkpoint.name} could not be read: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint) -> Any:
    with _reading(checkpoint):
        return transformers.AutoConfig.from_pretrained(checkpoint.setup_files(), trust_remote_code=False)


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with _reading(checkpoint):
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.setup_files(), trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"The model {checkpoint.name} has no usable tokenizer: it needs a tokenizer.json.")
    return tokenizer


def load_weights(checkpoint: Checkpoint, kind: Kind) -> Any:
    """The stock model, in float32 on the CPU."""
    with _reading(checkpoint):
        model, report = _LOADERS[kind].from_pretrained(
            checkpoint.all_files(), dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    # transformers would fill them with random numbers. An encoder's pooler is never read.
    if missing := sorted(key for key in report["missing_keys"] if not (kind == "encoder" and "pooler" in key)):
        raise InputError(f"The model {checkpoint.name} lacks weights that {_DESCRIPTIONS[kind]} needs: {missing[0]}.")
    return model.eval().requires_grad_(False)


def inspect(checkpoint: Checkpoint, kind: Kind) -> Model:
    """Size up a model from its configuration, without its weights."""
    config = load_config(checkpoint)
    if not _is_kind(config, kind):
        found = (config.architectures or [config.model_type])[0]
        raise InputError(f"The model {checkpoint.name} is a {found}, where {_DESCRIPTIONS[kind]} is needed.")
    saved = str(config.dtype or torch.float32).removeprefix("torch.")
    with _reading(checkpoint), torch.device("meta"):
        skeleton = _LOADERS[kind].from_config(config, trust_remote_code=False)
    flops = _flops(skeleton)
    if kind == "filler":
        flops = _flops(skeleton.encoder) + _DECODED_PER_TOKEN * (flops - _flops(skeleton.encoder))
    context = getattr(config.get_text_config(), "max_position_embeddings", None) or _UNSTATED_CONTEXT
    context = context if context > 0 else _ENCODER_CONTEXT  # XLNet states -1
    if kind in ("classifier", "encoder"):
        # RoBERTa counts two reserved positions, and its tokenizer may not state the limit.
        context = min(context - 2 * ("roberta" in config.model_type), load_tokenizer(checkpoint).model_max_length)
    layers = getattr(config.get_text_config(), "num_hidden_layers", 1)
    return Model(checkpoint, skeleton.num_parameters(), flops, context, layers, saved)


def _is_kind(config: Any, kind: Kind) -> bool:
    architecture = (config.architectures or [""])[0]
    if kind == "filler":
        return config.model_type in ("t5", "mt5", "umt5")
    if kind == "classifier":
        return architecture.endswith("ForSequenceClassification")
    if kind == "encoder":
        masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder
        return masked or config.model_type == "xlnet"
    # BERT and its kin have a causal class too, which is causal only if they were trained as decoders.
    encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    other_head = architecture.endswith(("Classification", "QuestionAnswering"))
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not (encoder or other_head)


def _flops(module: nn.Module) -> float:
    return 2.0 * sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, nn.Linear | Conv1D))
