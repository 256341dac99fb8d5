"""Replicas that each see only the Leases come to divide the shards evenly, whatever order they act in."""

import random
from collections import Counter

import pytest

from reconciler.process.balance import ShardState, plan_moves


def one_round(replica, shards):
    """Returns how many shards the replica took."""
    for number, each in enumerate(shards):
        if each.holder == replica and each.asker not in ("", replica):
            shards[number] = ShardState(asker=each.asker)
    take, ask = plan_moves(replica, shards)
    for number in take:
        assert not shards[number].holder
        shards[number] = ShardState(replica)
    for number in ask:
        shards[number] = shards[number]._replace(asker="" if shards[number].holder == replica else replica)
    return len(take)


def settle(replicas, shards, rng):
    moves, free_for = 0, Counter()
    for _ in range(20):
        moves += sum(one_round(each, shards) for each in rng.sample(replicas, len(replicas)))
        for number, each in enumerate(shards):
            free_for[number] = 0 if each.holder else free_for[number] + 1
            shards[number] = each._replace(is_neglected=free_for[number] > 1)
    return moves


@pytest.mark.parametrize("seed", range(4))
def test_replicas_that_come_and_go_end_even_and_then_move_nothing(seed):
    rng = random.Random(seed)
    for _ in range(12):
        shards, replicas = [ShardState()] * rng.choice([2, 3, 8, 16, 31]), ["first"]
        for step in range(6):
            for _ in range(rng.randint(0, 3)):
                replicas.append(f"replica-{step}-{len(replicas)}")
            # A replica may die with a question open.
            one_round(rng.choice(replicas), shards)
            for gone in rng.sample(replicas, rng.randrange(len(replicas))):
                replicas.remove(gone)
                shards = [each._replace(holder="") if each.holder == gone else each for each in shards]
            settle(replicas, shards, rng)
            counts = [sum(each.holder == replica for each in shards) for replica in replicas]
            assert sum(counts) == len(shards)
            assert max(counts) - min(counts) <= 1
            assert settle(replicas, shards, rng) == 0


def test_a_new_replica_moves_only_its_own_share_and_leaves_shard_0():
    shards = [ShardState(f"replica-{number % 3}") for number in range(12)]
    assert settle(["replica-0", "replica-1", "replica-2", "new"], shards, random.Random(0)) == 3
    assert shards[0].holder == "replica-0"
