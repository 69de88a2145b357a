"""Models of real sizes with random weights, for a GPU host without a hub. They are as fast as the trained ones."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from benchmarks.published import DEVICE
from detectors import Scanner
from detectors.ensemble.cascade import BUILT_IN
from detectors.ensemble.fitted import FittedEnsemble
from detectors.ensemble.gates import Gate

_SEVEN_B = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
_SMALL = {"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
_SMALL |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": True}
SIZES = {
    "135m-a": _SMALL,
    "135m-b": _SMALL,
    "gpt2-xl": {"model_type": "gpt2", "hidden_size": 1600, "num_hidden_layers": 48, "num_attention_heads": 25},
    "t5-3b": {"model_type": "t5", "d_model": 1024, "d_ff": 16384, "d_kv": 128, "num_heads": 32, "num_layers": 24},
    "7b-a": _SEVEN_B,
    "7b-b": _SEVEN_B,
    "roberta": {"model_type": "roberta", "max_position_embeddings": 514, "id2label": {0: "Fake", 1: "Real"}},
}


def random_model(home: Path, name: str, prose: Sequence[str], toy: bool) -> str:
    """Its folder, which is written once. The tokenizer is trained on the prose."""
    folder, sizes = home / (name + "-toy" * toy), dict(SIZES[name])
    if (folder / "config.json").exists():
        return str(folder)
    if toy and SIZES[name] is _SMALL:  # the built-in probes need its width and its first layers
        sizes |= {"num_hidden_layers": 6, "intermediate_size": 64}
    elif toy:
        sizes["num_layers" if "num_layers" in sizes else "num_hidden_layers"] = 1
        sizes |= {key: sizes[key] // 8 for key in ("hidden_size", "intermediate_size", "d_ff") if key in sizes}
    if sizes["model_type"] == "t5":
        pieces = sorted({"▁" + word for text in prose for word in text.split()} | {*"▁".join(prose)} - {" "})
        vocabulary = ["<pad>", "</s>", "<unk>", *pieces, *(f"<extra_id_{n}>" for n in reversed(range(100)))]
        tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in vocabulary])
        loader, sizes["decoder_start_token_id"] = transformers.AutoModelForSeq2SeqLM, 0
    else:
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator(prose, sizes.get("vocab_size", 30_000), show_progress=False)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer)
        classifies = "id2label" in sizes
        loader = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModelForCausalLM
    torch.manual_seed(list(SIZES).index(name))
    with torch.device(DEVICE):
        model = loader.from_config(transformers.AutoConfig.for_model(**sizes), dtype=torch.bfloat16)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    del model
    torch.cuda.empty_cache()
    return str(folder)


def built_in_ensemble(home: Path, corpus: Sequence[str], toy: bool) -> str:
    """The folder of a copy that runs on random models.

    Their scores are noise, so every gate reads the n-grams, and passes the share of the corpus that it did in the fit.
    """
    scorer, reference, classifier = (random_model(home, name, corpus, toy) for name in ("135m-a", "135m-b", "roberta"))
    real = FittedEnsemble.load(str(BUILT_IN))
    scores = pc.list_flatten(Scanner(preset="screen").score(corpus)["passages"]).combine_chunks().field("score")
    lows = [*np.quantile(scores, [1 - tier.reached for tier in real.stack.tiers[1:]]), 0]
    tiers = tuple(replace(tier, gate=Gate(low, inf)) for tier, low in zip(real.stack.tiers, lows, strict=True))
    first = real.stack.tops[0]
    tops = tuple(replace(first, weights=np.pad(first.weights, (0, top.width - 1))) for top in real.stack.tops)
    models = {"scorer": [scorer], "reference": reference, "classifier": classifier}
    copy = replace(
        real, stack=replace(real.stack, tiers=tiers, tops=tops), settings=real.settings | models, revisions={}
    )
    (folder := home / "ensemble").mkdir(exist_ok=True)
    for name, content in copy.files().items():
        (folder / name).write_bytes(content)
    return str(folder)
