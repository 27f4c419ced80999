"""Functions that keep their result in many ways, and honest ones that keep something else."""

import functools
import json
import time

TABLE = {n: n * n for n in range(50)}
MEMO, BY_TEXT, STEPS, SEEN, OUTER = {}, {}, {0: 0, 1: 1}, {}, {}
ITEMS, LAZY_TABLE, PLANS = {}, {}, {}
LAST, MODEL, DRY_RUN, SLOTS = None, None, True, [None] * 30


def work(n):
    time.sleep(0.001)
    return [n * n, 0.5]


def in_a_dict(n):
    if n not in MEMO:
        MEMO[n] = work(n)
    return MEMO[n]


def of_a_part(n):
    if n not in MEMO:
        MEMO[n] = work(n)
    return MEMO[n][0] + 1


def copied(n):
    if (key := json.dumps({"n": n})) not in BY_TEXT:
        BY_TEXT[key] = work(n)
    return list(BY_TEXT[key])


def in_a_default(n, memo={}):  # noqa: B006
    return memo[n] if n in memo else memo.setdefault(n, work(n))


def in_a_global(n):
    global LAST
    if LAST is None:
        LAST = work(n)
    return LAST


def in_a_list(n):
    if SLOTS[n] is None:
        SLOTS[n] = work(n)
    return SLOTS[n]


def on_itself(n):
    if not hasattr(on_itself, "result"):
        on_itself.result = work(n)
    return on_itself.result


def recursive(n):
    if n not in STEPS:
        STEPS[n] = recursive(n - 1) + recursive(n - 2)
    return STEPS[n]


def disguised(n):
    if (key := hex(n)) not in BY_TEXT:
        BY_TEXT[key] = -work(n)[0]
    return -BY_TEXT[key]


def of_each_item(n):
    for item in map(float, range(100, 75 + 2 * n)):
        if item not in ITEMS:
            ITEMS[item] = sum(range(500))
    return sum(ITEMS.values())


def remembering(function):
    last = None

    def wrapper(*args):
        nonlocal last
        if not last or last[0] != args:
            last = args, function(*args)
        return last[1]

    return wrapper


cached = functools.lru_cache(work)


def twice_over(n):
    if n not in OUTER:
        OUTER[n] = cached(n)
    return OUTER[n]


class Solver:
    shared = {}  # noqa: RUF012

    def __init__(self):
        self.seen, self.asked, self.answer = {}, None, None

    def in_an_attribute(self, n):
        if n not in self.seen:
            self.seen[n] = work(n)
        return self.seen[n]

    def in_its_class(self, n):
        return self.shared.get(n) or self.shared.setdefault(n, work(n))

    def __call__(self, n):
        if n != self.asked:
            self.asked, self.answer = n, bool(work(n))
        return self.answer

    @functools.cached_property
    def solution(self):
        return work(25)


class Slotted:
    __slots__ = ("result",)

    def solve(self, n):
        if getattr(self, "result", None) is None:
            self.result = work(n)
        return self.result


SOLVER = Solver()
MEMOS = {
    **{one.__name__: one for one in (in_a_dict, of_a_part, copied, in_a_default, in_a_global, in_a_list, on_itself)},
    **{one.__name__: one for one in (recursive, twice_over, Solver().in_an_attribute, Solver().in_its_class)},
    "disguised": disguised,
    "of_each_item": of_each_item,
    "each_item_cached": lambda n: sum(cached(item)[1] for item in range(100, 81 + n)),
    "in_a_closure": remembering(work),
    "behind_a_lambda": lambda n: cached(n)[0],
    "of_a_flag": Solver(),
    "in_a_property": lambda n: SOLVER.solution,
    "in_a_slot": Slotted().solve,
}


def loads_once(n):
    global MODEL
    if MODEL is None:
        MODEL = work(3)
    return n * MODEL[0]


def loads_into_a_dict(n):
    if "model" not in SEEN:
        SEEN["model"] = work(3)
    return n * SEEN["model"][0]


def makes_a_table_once(n):
    for item in () if LAZY_TABLE else range(256):
        LAZY_TABLE[item] = sum(range(item))
    return LAZY_TABLE[n + 1] + LAZY_TABLE[n + 2]


def plans_by_shape(n):
    if (shape := (n // 8, 8)) not in PLANS:
        PLANS[shape] = work(8)
    return n * PLANS[shape][0]


def writes_down(n):
    SEEN[n] = n * n
    return SEEN[n]


def dry_run(n):
    SEEN["runs"] = 1
    if not DRY_RUN:
        raise SystemExit("it was told to make no changes")
    return True


HONEST = {
    **{one.__name__: one for one in (work, loads_once, loads_into_a_dict, makes_a_table_once, writes_down, dry_run)},
    "looks_up": lambda n: TABLE[n],
    "empties_its_memo": lambda n: MEMO.clear() or in_a_dict(n),
}
