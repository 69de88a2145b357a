"""The language of a text, by py3langid."""

from collections import Counter
from collections.abc import Callable, Sequence

from detectors.normalising import normalise

SAMPLES, SAMPLE_CHARACTERS = 4, 120


def load_identifier() -> Callable[[str], str]:
    """A function from a text to its ISO 639 code. It reads a few stretches from all over the text."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)

    def identify(text: str) -> str:
        step = max(len(text) // SAMPLES, SAMPLE_CHARACTERS)
        sample = " ".join(text[start : start + SAMPLE_CHARACTERS] for start in range(0, step * SAMPLES, step))
        return identifier.classify(normalise(sample))[0]

    return identify


def common_languages(languages: Sequence[str]) -> list[str]:
    """Those of at least a tenth of the texts."""
    return sorted(name for name, count in Counter(languages).items() if 10 * count >= len(languages))
