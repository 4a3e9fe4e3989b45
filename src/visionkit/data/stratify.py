"""Dealing whole groups into parts that each get their fraction of every class, and of the empty images.

scikit-learn's StratifiedGroupKFold takes one class per image and equal parts, so it cannot do this.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from visionkit.data.index import Sample

Part = TypeVar("Part")
LARGE = 0.1  # of all images: such groups are dealt first, while there is room for them


def deal(
    groups: Mapping[str, Sequence[Sample]],
    sizes: Mapping[Part, float],
    seed: int,
    pinned: Mapping[str, Part] | None = None,
    fill: bool = True,
) -> dict[str, Part]:
    """Each group's part. `sizes` are relative, and with `fill` no part stays empty.

    Groups with rare contents go first, in a seeded order, each to the part that most lacks what the group holds.
    """
    pinned, parts = pinned or {}, list(sizes)
    strata = {name: _strata(samples) for name, samples in groups.items()}
    totals: Counter[str] = Counter()
    for own in strata.values():
        totals.update(own)
    fractions = np.array(list(sizes.values())) / sum(sizes.values())
    lacking = {stratum: fractions * total for stratum, total in totals.items()}
    holders = Counter(stratum for own in strata.values() for stratum in own)

    def order(name: str) -> tuple[bool, int, int, bytes]:
        size = len(groups[name])
        return (
            name not in pinned,
            -size if size > LARGE * totals["images"] else 0,
            min(holders[stratum] for stratum in strata[name]),
            hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest(),
        )

    dealt: dict[str, Part] = {}
    unfilled = list(range(len(parts)))
    for name in sorted(groups, key=order):
        # The part with the greatest need lowers the sum of the strata's squared relative errors the most.
        need = np.sum([count * lacking[key] / totals[key] ** 2 for key, count in strata[name].items()], axis=0)
        allowed = unfilled if fill and len(groups) - len(dealt) <= len(unfilled) else np.flatnonzero(fractions).tolist()
        chosen = parts.index(pinned[name]) if name in pinned else max(allowed, key=need.__getitem__)
        for key, count in strata[name].items():
            lacking[key][chosen] -= count
        unfilled = [part for part in unfilled if part != chosen]
        dealt[name] = parts[chosen]
    return dealt


def _strata(samples: Sequence[Sample]) -> Counter[str]:
    """A group's images, those that show each class or nothing, and whether it is wholly empty, as an open sow is."""
    strata = Counter(f"class {name}" for sample in samples for name in sorted(sample.contents))
    empty = sum(not sample.contents for sample in samples)
    return strata + Counter({"images": len(samples), "empty": empty, "empty groups": int(empty == len(samples))})
