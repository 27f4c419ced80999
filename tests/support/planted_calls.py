"""Coroutines, and functions that change their inputs."""

import asyncio
import functools
import heapq
import random
import time

LOOPS, MEMO, SHARED, TASKS = set(), {}, [3, 1, 2], set()


def numbers(size=50):
    return [random.random() for _ in range(size)]


def slow_numbers():
    time.sleep(0.02)
    return numbers()


def presorted():
    return [1, 2, 3]


def unseeded():
    chance = random.Random()
    return [chance.random() for _ in range(50)]


def shared():
    return SHARED


def shared_within():
    return ({"values": SHARED},)


async def numbers_in_the_loop():
    LOOPS.add(asyncio.get_running_loop())
    await asyncio.sleep(0)
    return numbers()


async def in_one_loop(values):
    LOOPS.add(asyncio.get_running_loop())
    assert len(LOOPS) == 1
    await asyncio.sleep(0.002)
    return sorted(values)


def gathers(values):
    return asyncio.gather(in_one_loop(values), in_one_loop(values))


def starts_a_task(values):
    return asyncio.create_task(in_one_loop(values))


def runs_its_own_loop(values):
    return asyncio.run(asyncio.sleep(0.002, values))


def forwards(values):
    return in_one_loop(values)


async def remembers(values):
    if (key := values[0]) not in MEMO:
        MEMO[key] = await in_one_loop(values)
    return MEMO[key]


async def forgets_its_task(values):
    TASKS.add(asyncio.create_task(in_one_loop(values)))


async def leaves_its_task(values):
    TASKS.add(asyncio.create_task(asyncio.sleep(60)))
    await asyncio.sleep(0)


async def streams(values):
    yield values


def sorts_once(values):
    assert values != sorted(values)
    values.sort()


async def sorts_once_later(values):
    sorts_once(values)


def sorts_within(named):
    named["values"].sort()


def sorts_from_memory(values):
    if (key := values[0]) not in MEMO:
        time.sleep(0.002)
        MEMO[key] = sorted(values)
    values[:] = MEMO[key]


def sorts_later(values):
    MEMO["calls"] = MEMO.get("calls", 0) + 1
    if MEMO["calls"] > 1:
        values.sort()


class Stack:
    def __init__(self):
        self._items = []


def stack():
    return Stack()


def pushes(stack):
    stack._items.append(1)
    assert len(stack._items) <= 2


async def sorted_later(values):
    return sorted(values)


def takes_least(values, leaves=heapq.heapify):
    leaves(values)
    return values.pop(0)


RIVALS = {
    "in place": list.sort,
    "copy": sorted,
    "both": lambda values: values.sort() or values,
    "awaited": sorted_later,
    "nothing": lambda values: None,
    "backwards": lambda values: values.sort(reverse=True),
    "clobbers": lambda values: (sorted(values), values.clear())[0],
    "heap": takes_least,
    "heap too": lambda values: takes_least(values),
    "sorted rest": functools.partial(takes_least, leaves=list.sort),
    "least": min,
}
