"""Small models of real architectures, with random weights and tokenizers trained on the spot. Nothing is downloaded."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CASES = json.loads((Path(__file__).parents[1] / "detectors/reference-scores.json").read_text())["cases"]
TEXTS = [case["text"] for case in CASES]  # model-written
CONTEXT = 256

_COMMON = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": CONTEXT}
_LLAMA = _COMMON | {"intermediate_size": 64, "num_key_value_heads": 2}
ARCHITECTURES = {
    "gpt2": _COMMON,
    "gpt_neo": {**_COMMON, "num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 32},
    "gptj": _COMMON | {"rotary_dim": 4},
    "gpt_neox": _COMMON | {"intermediate_size": 64},
    "opt": _COMMON | {"ffn_dim": 64, "word_embed_proj_dim": 16},
    "falcon": _COMMON,
    "llama": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 40},
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 8},
    "gemma": _LLAMA | {"head_dim": 8},
    "gemma2": _LLAMA | {"head_dim": 8, "sliding_window": 40, "final_logit_softcapping": 2.0},
    "gemma3_text": _LLAMA | {"head_dim": 8, "sliding_window": 40},
    "granite": _LLAMA | {"logits_scaling": 4.0},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
}


def byte_tokenizer(size=600, start_token=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(TEXTS if size == 600 else TEXTS[::-2], trainer)
    if start_token:
        backend.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|endoftext|>")


def t5_tokenizer():
    words = sorted({"▁" + word for text in TEXTS for word in text.split()})
    characters = sorted({"▁", *"".join(TEXTS), *"<>/_|"} - {" ", "\n"})
    pieces = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + [(piece, -5.0) for piece in words + characters]
    return transformers.T5Tokenizer(vocab=pieces + [(f"<extra_id_{n}>", 0.0) for n in reversed(range(100))])


def _save(folder, loader, config, tokenizer, seed, spread=None):
    torch.manual_seed(seed)
    model = loader.from_config(config)
    for parameter in model.parameters():
        if spread and (parameter.dim() > 1 or not parameter.any()):  # so that predictions are far from uniform
            torch.nn.init.normal_(parameter, std=spread)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def causal(folder, architecture="gpt2", seed=0, tokenizer=None):
    tokenizer = tokenizer or byte_tokenizer()
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, **ids, **ARCHITECTURES[architecture])
    return _save(folder, transformers.AutoModelForCausalLM, config, tokenizer, seed, spread=0.2)


def filler(folder, architecture="t5", **options):
    tokenizer = t5_tokenizer()
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer) + 5, **sizes, **options)
    return _save(folder, transformers.AutoModelForSeq2SeqLM, config, tokenizer, seed=0)


def classifier(folder, labels=("Fake", "Real"), architecture="roberta", **options):
    tokenizer = byte_tokenizer(start_token=True)
    options |= _COMMON | {"intermediate_size": 64, "id2label": dict(enumerate(labels))}
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **options)
    return _save(folder, transformers.AutoModelForSequenceClassification, config, tokenizer, seed=0, spread=0.2)


def encoder(folder, architecture, tokenizer):
    sizes = _COMMON | {"intermediate_size": 64}
    if architecture == "xlnet":
        sizes = {"d_model": 32, "n_layer": 2, "n_head": 4, "d_head": 8, "d_inner": 64}
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **sizes)
    return _save(folder, transformers.AutoModel, config, tokenizer, seed=0, spread=0.2)


@torch.no_grad()
def plain_log_probs(folder, text):
    """The stock model's float32 log-probs after each token, and the tokens."""
    ids = transformers.AutoTokenizer.from_pretrained(folder)(
        text, return_tensors="pt", split_special_tokens=True
    ).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(ids).logits[0].double().log_softmax(-1), ids[0]


def plain_scores(folder, text):
    """The definitions, written as directly as they can be."""
    log_probs, ids = plain_log_probs(folder, text)
    log_probs = log_probs[:-1]
    own = log_probs.gather(1, ids[1:, None])
    ranks = (log_probs.argsort(1, descending=True) == ids[1:, None]).nonzero()[:, 1].double() + 1
    mean = (log_probs.exp() * log_probs).sum(1)
    variance = (log_probs.exp() * log_probs**2).sum(1) - mean**2
    scores = {
        "log_prob": own.mean(),
        "rank": -ranks.mean(),
        "log_rank": -ranks.log().mean(),
        "entropy": -mean.mean(),
        "lrr": -own.mean() / ranks.log().mean(),
        "fast_detectgpt": (own.sum() - mean.sum()) / variance.sum().sqrt(),
    }
    return {name: value.item() for name, value in scores.items()}
