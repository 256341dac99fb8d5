"""How replicas divide the shards between them, with no coordinator. Pure.

A replica takes free shards up to its share, and asks for those of any replica that has two or more above its own
count. Asking is also how a new replica makes itself known.

Guarantees: while the replicas stay the same, their counts come to differ by at most one, and then no shard moves.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class ShardState(NamedTuple):
    holder: str = ""
    """Empty if its Lease is free, or has expired."""
    asker: str = ""
    """The replica that is to have it next."""
    is_neglected: bool = False
    """It has been free for so long that whoever should have taken it is not going to."""


class Moves(NamedTuple):
    take: list[int]
    ask: list[int]


def plan_moves(replica: str, shards: Sequence[ShardState]) -> Moves:
    due_to = {number: each.asker or each.holder for number, each in enumerate(shards) if not each.is_neglected}
    counts = Counter(filter(None, due_to.values()))
    share, moves = math.ceil(len(shards) / len({replica, *counts})), Moves([], [])
    for number, each in enumerate(shards):
        if not each.holder and due_to.get(number) == replica:
            moves.take.append(number)
        elif each.is_neglected or not (due_to[number] or counts[replica] >= share):
            moves.take.append(number)
            counts[replica] += 1
    # The free shards will change the counts.
    if not all(due_to.values()):
        return moves
    while offered := [n for n, to in due_to.items() if shards[n].holder and counts[to] > counts[replica] + 1]:
        # One that is to move anyway goes first, and shard 0 last, since more than its owners move with it.
        number = max(offered, key=lambda n: (counts[due_to[n]], bool(shards[n].asker), n))
        counts.subtract([due_to[number]])
        counts[replica], due_to[number] = counts[replica] + 1, replica
        moves.ask.append(number)
    return moves
