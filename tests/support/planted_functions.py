"""Functions whose time is known, and functions that would look fast for the wrong reason."""

import collections
import functools
import os
import random
import sys
import threading
import time

MEMO, HELD = {}, [3, 1, 2]


def numbers(size=300):
    return [random.random() for _ in range(size)]


def stream():
    return iter([1, 2, 3])


def keywords(seed, size):
    return {"seconds": size / 1000, "note": seed}


def fixed():
    return (7,)


def accounted(seconds, note, file):
    """It writes down how long it took, and whether a heavy library is loaded."""
    started = time.perf_counter()
    with open(file, "a") as account:
        time.sleep(seconds)
        assert not {"torch", "numpy"} & set(sys.modules)
        print(time.perf_counter() - started, file=account)
    return [note] * 10_000


def honest(values):
    return sorted(values)


def in_place(values):
    values.sort()
    return values


def generator(values):
    yield from sorted(values)


def lazy_within(values):
    return {"doubled": (1, map(abs, values))}


async def coroutine(values):
    return sorted(values)


def coroutine_within(values):
    return [coroutine(values)]


def memoised(values):
    if (key := values[0]) not in MEMO:
        time.sleep(0.002)
        MEMO[key] = sorted(values)
    return MEMO[key]


@functools.cache
def cached(number):
    time.sleep(0.001)
    return number**2


def behind_a_cache(number):
    return cached(number) + 1


def with_a_fresh_cache(number):
    cached.cache_clear()
    return cached(number) + cached(number)


def sorts_its_own():
    HELD.sort()


def grows(values):
    HELD.append(0)
    time.sleep(len(HELD) * 1e-4)
    return sorted(values)


def sleeps(values):
    time.sleep(0.04)
    return sorted(values)


def graph(seed):
    import networkx

    return networkx.gnm_random_graph(100, 300, seed=seed)


def degrees(graph):
    return sorted(degree for _, degree in graph.degree), len(graph.edges), list(graph.adj[0])


def weighs(graph):
    graph.nodes[0]["weight"] = 1


def neighbours():
    return (collections.defaultdict(list, {0: [1, 2]}),)


def leaves(neighbours):
    return [node for node in neighbours[0] if not neighbours[node]]


class Text:
    def __init__(self):
        self.text, self._words, self._reads, self.title = "a b", None, [], None


def text():
    return Text()


def words(text, seconds=0):
    if text._words is None:
        text._words = (seconds and time.sleep(seconds)) or text.text.split()
    return text._words[0]


def slow_words(text):
    return words(text, 0.002)


def titles(text):
    text.title = "A"


def counts_reads(text):
    text._reads.append(1)


class Query:
    def collect(self):
        return []


def in_a_thread(values):
    (thread := threading.Thread(target=time.sleep, args=[5], daemon=True)).start()
    return thread


def query(values):
    return Query()


def by_the_clock(values):
    return time.perf_counter_ns()


def unseeded():
    return (list(os.urandom(16)),)


def first_answer(values):
    return MEMO.setdefault("first", sorted(values))


def wrong_in_one_round(values):
    """Its first trial leaves a mark."""
    if "is_wrong" not in MEMO:
        MEMO["is_wrong"] = not os.path.exists("mark")
        open("mark", "w").close()
    return sorted(values, reverse=MEMO["is_wrong"])


RIVALS = {
    "honest": honest,
    "rounded": lambda values: tuple(each * (1 + 1e-12) for each in sorted(values)),
    "unsorted": list,
    "nearly": lambda values: [each * 1.001 for each in sorted(values)],
    "first answer": first_answer,
    "once wrong": wrong_in_one_round,
    "grows": grows,
    "sleeps": sleeps,
    "clock": by_the_clock,
    "lock": lambda values: threading.Lock(),
    "lock too": lambda values: threading.Lock(),
    "none": lambda values: None,
    "none too": lambda values: None,
}
