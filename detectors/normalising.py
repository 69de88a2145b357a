"""Removes formatting that would let an ensemble tell the classes apart without reading them."""

import unicodedata

_INVISIBLE = dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff")
_QUOTES = dict.fromkeys("\u2018\u2019\u201a\u201b", "'") | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
_PLAIN = str.maketrans(_INVISIBLE | _QUOTES)


def normalise(text: str) -> str:
    """Compatibility forms, straight quotes, no zero-width characters, and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text.translate(_PLAIN)).split())
