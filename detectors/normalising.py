"""Removes formatting, so that it can neither trigger nor evade a verdict. Fitted ensembles depend on every rule."""

import re
import unicodedata

INVISIBLE = (
    "\u00ad\u034f\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2061\u2062\u2063\u2064\u2066\u2067\u2068\u2069\ufe0e\ufe0f\ufeff"
)
_MARKS = {
    "": INVISIBLE,
    "'": "\u2018\u2019\u201a\u201b\u02bc",
    '"': "\u201c\u201d\u201e\u201f",
    "-": "\u2010\u2011\u2012\u2013\u2212",
}
_PLAIN = {mark: plain for plain, marks in _MARKS.items() for mark in marks}

# Letters that are drawn like Latin ones, by their Unicode names.
_LOOKALIKES = {
    "CYRILLIC SMALL LETTER": "a:A,c:ES,d:KOMI DE,e:IE,h:SHHA,i:BYELORUSSIAN-UKRAINIAN I,j:JE,l:PALOCHKA,o:O,p:ER,q:QA,"
    "s:DZE,v:IZHITSA,w:WE,x:HA,y:U,y:STRAIGHT U",
    "CYRILLIC CAPITAL LETTER": "A:A,B:VE,C:ES,E:IE,H:EN,I:BYELORUSSIAN-UKRAINIAN I,J:JE,K:KA,M:EM,O:O,P:ER,Q:QA,S:DZE,"
    "T:TE,W:WE,X:HA,Y:U,Y:STRAIGHT U",
    "CYRILLIC LETTER": "I:PALOCHKA",
    "GREEK SMALL LETTER": "a:ALPHA,i:IOTA,k:KAPPA,o:OMICRON,p:RHO,u:UPSILON,v:NU",
    "GREEK CAPITAL LETTER": "A:ALPHA,B:BETA,E:EPSILON,H:ETA,I:IOTA,K:KAPPA,M:MU,N:NU,O:OMICRON,P:RHO,T:TAU,X:CHI,"
    "Y:UPSILON,Z:ZETA",
    "ARMENIAN SMALL LETTER": "g:CO,h:HO,n:VO,o:OH,q:ZA,u:SEH",
    "LATIN SMALL LETTER": "a:ALPHA,g:SCRIPT G",
}
_LATIN = {
    ord(unicodedata.lookup(f"{kind} {entry[2:]}")): entry[0]
    for kind, entries in _LOOKALIKES.items()
    for entry in entries.split(",")
}
_ANY_MARK, _ANY_LOOKALIKE = (re.compile(f"[{''.join(each)}]") for each in (_PLAIN, map(chr, _LATIN)))
_OTHER_SCRIPT = re.compile("[\u0370-\u058f]")  # Greek, Cyrillic and Armenian
MOST_OTHER_SCRIPT = 0.1  # of the characters, lookalikes aside; real Russian or Greek has over 0.3

_SPACED_PUNCTUATION = re.compile(r" (?=[,.;:!?)%](?: |$)|n't|'s )")


def normalise(text: str) -> str:
    """Compatibility forms, Latin lookalikes, straight quotes, single spaces; no invisible characters or Markdown."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _ANY_MARK.sub(lambda mark: _PLAIN[mark[0]], text))
        if _ANY_LOOKALIKE.search(text):
            latin = text.translate(_LATIN)
            text = latin if len(_OTHER_SCRIPT.findall(latin)) <= MOST_OTHER_SCRIPT * len(text) else text
    text = text.replace("*", "").replace("#", "").replace("``", '"').replace("''", '"')
    return _SPACED_PUNCTUATION.sub("", " ".join(text.split()))
