"""Peak memory against the number of documents, the longest page and the token budget.

python -m benchmarks.memory
"""

import resource
import sys

from benchmarks.timing import in_fresh_process
from benchmarks.workloads import texts_of
from detectors import Scanner
from detectors.settings import ZERO_SHOT

CASES = {  # paragraphs, bytes of one more page, token budget
    "150 paragraphs": (150, 0, None),
    "1,500 paragraphs": (1500, 0, None),
    "150 paragraphs and a 100 kB page": (150, 100_000, None),
    "150 paragraphs and a 10 MB page": (150, 10_000_000, None),
    "150 paragraphs, --batch-tokens 16384": (150, 0, 16_384),
}


def peak_bytes(paragraphs: int, page_bytes: int, batch_tokens: int | None) -> int:
    texts = texts_of("paragraphs", None, paragraphs)
    prose = " ".join(texts)
    page = (prose * (page_bytes // len(prose) + 1))[:page_bytes]
    Scanner(detectors=ZERO_SHOT, batch_tokens=batch_tokens).score([*texts, page])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    print("| input | peak GB | ratio |\n|---|--:|--:|")
    peaks = []
    for name, case in CASES.items():
        peaks.append(in_fresh_process(peak_bytes, *case))
        print(f"| {name} | {peaks[-1] / 1e9:.2f} | {peaks[-1] / peaks[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
