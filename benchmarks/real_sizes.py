"""Checks and times the engine at the papers' model sizes, with random weights. For a GPU host without Ray or a hub.

python -m benchmarks.real_sizes FOLDER [--only ensemble,scoring,detectgpt,7b] [--toy]

The checkpoints are written to FOLDER once, and take about 37 GB. A random T5 seldom ends a gap, so both fillers run
to their length limits, and the published one is allowed a single attempt.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from benchmarks import speed
from benchmarks.published import DEVICE
from benchmarks.timing import in_fresh_process
from benchmarks.workloads import texts_of
from detectors import Scanner
from detectors.settings import ENSEMBLE_TOLERANCE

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
}


def build(folder: Path, name: str, toy: bool) -> None:
    sizes, prose = dict(SIZES[name]), texts_of("pages", None, 300)
    if toy:
        sizes |= {key: 1 for key in ("num_hidden_layers", "num_layers") if key in sizes}
        sizes |= {key: sizes[key] // 8 for key in ("hidden_size", "intermediate_size", "d_ff") if key in sizes}
    if sizes["model_type"] == "t5":
        pieces = sorted({"▁" + word for text in prose for word in text.split()} | {*"▁".join(prose)} - {" "})
        vocabulary = ["<pad>", "</s>", "<unk>", *pieces, *(f"<extra_id_{n}>" for n in reversed(range(100)))]
        tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in vocabulary])
        loader, sizes["decoder_start_token_id"] = transformers.AutoModelForSeq2SeqLM, 0
    else:
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator(prose, show_progress=False)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer)
        loader = transformers.AutoModelForCausalLM
    torch.manual_seed(list(SIZES).index(name))
    with torch.device(DEVICE):
        model = loader.from_config(transformers.AutoConfig.for_model(**sizes), dtype=torch.bfloat16)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    del model
    torch.cuda.empty_cache()


def time_pair(scorer: str, reference: str, precision: str, count: int) -> tuple[float, dict[str, np.ndarray]]:
    detectors = ["log_prob", "fast_detectgpt", "binoculars"]
    scanner = Scanner(detectors=detectors, scorer=scorer, reference=reference, precision=precision)
    scanner.score(texts_of("paragraphs", None, 2))
    started = time.perf_counter()
    table = scanner.score(texts_of("paragraphs", None, count))
    rate = np.sum(table["n_tokens"]) / (time.perf_counter() - started)
    return rate, {name: table[f"score_{name}"].to_numpy() for name in detectors}


def time_tiers(scorer: str, reference: str, count: int, toy: bool) -> None:
    """The members of the built-in ensemble's `probe` and `scorer` tiers, on texts of a passage's length."""
    texts = [" ".join(text.split()[:120]) for text in texts_of("paragraphs", None, count)]
    for members, other in ((f"hidden:{1 if toy else 6}", None), ("sequence", reference)):
        scanner, rates = Scanner(vectors=members, scorer=scorer, reference=other, tolerance=ENSEMBLE_TOLERANCE), []
        for _ in range(3):  # the blocks are compiled in the first or second round
            started = time.perf_counter()
            rates.append(np.sum(scanner.score(texts)["n_tokens"]) / (time.perf_counter() - started))
        print(f"{members}: tokens/s in three rounds: {', '.join(f'{rate:,.0f}' for rate in rates)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="ensemble,scoring,detectgpt,7b")
    parser.add_argument("--toy", action="store_true", help="one narrow layer each, to try the script on a CPU")
    options = parser.parse_args()
    parts, toy = options.only.split(","), options.toy

    def model(name: str) -> str:
        path = options.folder / (name + "-toy" * toy)
        if not (path / "config.json").exists():
            build(path, name, toy)
        return str(path)

    alone = ["--no-ray", "--no-ctranslate2", "--attempts", "1", "--scale", "0.05" if toy else "5"]
    if "ensemble" in parts:
        in_fresh_process(time_tiers, model("135m-a"), model("135m-b"), 8 if toy else 5000, toy)
    if "scoring" in parts:
        speed.main([*alone, "--scorer", model("gpt2-xl"), "--only", "log_prob,fast_detectgpt"])
    if "detectgpt" in parts:
        speed.main([*alone, "--scorer", model("gpt2-xl"), "--filler", model("t5-3b"), "--only", "detectgpt"])
    if "7b" in parts:
        pair, count = (model("7b-a"), model("7b-b")), 8 if toy else 200
        (slow, exact), (fast, scores) = (
            in_fresh_process(time_pair, *pair, each, count) for each in ("float32", "auto")
        )
        errors = ", ".join(f"{name} {np.abs(scores[name] - exact[name]).max():.4f}" for name in exact)
        print(f"\n7B pair: {fast:,.0f} tokens/s, {fast / slow:.1f}x its float32 speed. Largest errors: {errors}")


if __name__ == "__main__":
    main()
