"""Whether new rows are flagged more often than earlier ones."""

from collections.abc import Mapping
from typing import NamedTuple

from scipy.stats import hypergeom

ALERT_LEVEL = 0.002  # the chance that a night like the earlier ones raises each kind of alert
NAMING_LEVEL = 0.05  # once the whole has risen, groups are named on weaker evidence
# In millions of rows any difference is significant, so the flagged share must also rise by this much.
LEAST_RISE, LEAST_GROUP_RISE = 0.005, 0.03


class Count(NamedTuple):
    judged: int = 0
    flagged: int = 0

    @property
    def rate(self) -> float:
        return self.flagged / max(self.judged, 1)

    def plus(self, other: "Count") -> "Count":
        return Count(self.judged + other.judged, self.flagged + other.flagged)


def has_risen(before: Count, now: Count, level: float = ALERT_LEVEL, least: float = LEAST_RISE) -> bool:
    """By Fisher's exact test, one-sided."""
    if not before.judged or now.rate - before.rate < least:
        return False
    return bool(hypergeom.sf(now.flagged - 1, *before.plus(now), now.judged) < level)


def moved_groups(
    before: Mapping[str, Count], now: Mapping[str, Count], overall: Count, level: float
) -> list[tuple[str, Count, Count]]:
    """Name, earlier count and new count, by the flags gained. A group without a past is held to the overall rate."""
    pairs = ((name, before.get(name, overall), count) for name, count in now.items())
    moved = [each for each in pairs if has_risen(*each[1:], level / len(now), LEAST_GROUP_RISE)]
    return sorted(moved, key=lambda each: each[1].rate * each[2].judged - each[2].flagged)
