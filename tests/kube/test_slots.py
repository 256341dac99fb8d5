import anyio

from reconciler.kube.connection.slots import SHARE, Slots


async def test_one_share_may_use_every_slot_and_others_and_reads_still_get_theirs():
    slots, in_flight = Slots(), []

    async def hang(share, for_write):
        SHARE.set(share)
        async with slots.one(for_write=for_write):
            in_flight.append((share, for_write))
            await anyio.sleep_forever()

    async def sent(share, *, for_write=True):
        for _ in range(256):
            tasks.start_soon(hang, share, for_write)
        await anyio.wait_all_tasks_blocked()
        return in_flight.count((share, for_write))

    for _ in range(2):
        async with anyio.create_task_group() as tasks:
            assert [await sent("a"), await sent("b"), await sent("c")] == [100, 50, 33]
            assert await sent("a", for_write=False) == 25
            tasks.cancel_scope.cancel()
        in_flight.clear()
