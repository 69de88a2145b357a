"""`demo`: the whole pipeline on a small corpus made on the spot."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jobs.generating import generate
from jobs.reporter import Reporter
from jobs.scanning import scan

PERTURBATIONS = 10
LEAST_WORDS = 40  # of a paragraph
TEXT_WORDS = 135  # shorter texts are seldom flagged


def python_prose() -> list[str]:
    """Runs of paragraphs from the language reference that ships with Python, without code, lists or tables."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph for _, topic in sorted(topics.items()) for paragraph in topic.split("\n\n"))
    prose = (" ".join(paragraph.split()) for paragraph in paragraphs if re.match(r"[A-Z][a-z]* ", paragraph))
    plain = (text for text in prose if len(text.split()) >= LEAST_WORDS and len(re.findall(r'[_*"=|]', text)) < 8)
    texts = [""]
    for paragraph in dict.fromkeys(plain):
        texts += [""] * (len(texts[-1].split()) >= TEXT_WORDS)
        texts[-1] = f"{texts[-1]} {paragraph}".strip()
    return texts[:-1]


def demo(output: Path, scorer: str, filler: str, pairs: int, reporter: Reporter) -> dict[str, Any]:
    """The scorer continues each paragraph, and must then tell its own text from the original."""
    name = re.sub(r"\W+", "-", f"{Path(scorer).name}-{pairs}")
    humans, corpus = output / "python-docs.parquet", output / f"corpus-{name}.parquet"
    if not corpus.exists():
        reporter.note(f"Writing {pairs} continuations of Python's documentation with {scorer}")
        output.mkdir(parents=True, exist_ok=True)
        prose = python_prose()
        pq.write_table(pa.table({"id": range(len(prose)), "text": prose}), humans)
        generate(humans, corpus, source=scorer, pairs=pairs, prompt_tokens=15, tokens=190, reporter=reporter)
    return scan(
        corpus,
        output,
        preset="full",
        scorer=scorer,
        filler=filler,
        perturbations=PERTURBATIONS,
        reporter=reporter,
    )
