"""The language of a text, by py3langid."""

from collections import Counter
from collections.abc import Callable, Sequence

from detectors.normalising import normalise

STRETCHES = 4
GLANCE, READING = 32, 120  # characters of each stretch
SURE = 0.9  # the probability from which a glance is enough


def load_identifier() -> Callable[[str], str]:
    """A function from a text to its ISO 639 code. It reads a few stretches from all over the text.

    Reading costs as much as the rest of the `screen` preset, and a glance settles most texts.
    """
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def identify(text: str) -> str:
        language, probability = identifier.classify(_sample(text, GLANCE))
        return language if probability >= SURE else identifier.classify(_sample(text, READING))[0]

    return identify


def _sample(text: str, characters: int) -> str:
    step = max(len(text) // STRETCHES, characters)
    return normalise(" ".join(text[start : start + characters] for start in range(0, step * STRETCHES, step)))


def common_languages(languages: Sequence[str]) -> list[str]:
    """Those of at least a tenth of the texts."""
    return sorted(name for name, count in Counter(languages).items() if 10 * count >= len(languages))
