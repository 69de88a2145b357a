from py3langid import classify

from detectors import languages
from tests.support.models import TEXTS

GERMAN = "Der Hafen bleibt bis Montag geschlossen, weil die Ersatzteile noch nicht angekommen sind. "
SPANISH = "El puerto seguir\u00e1 cerrado hasta el lunes porque las piezas de repuesto no han llegado. "
MENU = "Home | About us | Contact | Sign in to read the whole story. "


def test_a_few_stretches_give_the_language_of_the_whole():
    identify = languages.load_identifier()
    texts = [" ".join(TEXTS), GERMAN * 9, SPANISH * 9, MENU + GERMAN * 9 + MENU]
    assert list(map(identify, texts)) == [classify(text)[0] for text in texts] == ["en", "de", "es", "de"]


def test_an_unsure_glance_is_followed_by_a_longer_reading():
    stretch = "0123456789 " * 3 + GERMAN + " " * 20
    assert languages.load_identifier()(stretch * languages.STRETCHES) == "de"
