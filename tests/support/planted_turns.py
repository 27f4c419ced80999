"""Operators that keep a diary of their calls, so that a test can see who ran when."""

import os
import signal
import threading
import time
from pathlib import Path

import torch

_calls = 0


def _burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def _note(name):
    with Path("diary").open("a") as diary:
        diary.write(f"{name} {time.perf_counter()} {os.getpid()}\n")


def _steady(name, seconds, first, second):
    global _calls
    _calls += 1
    _note(name)
    _burn(seconds)
    return torch.mm(first, second)


def quick(first, second):
    return _steady("quick", 0.002, first, second)


def slow(first, second):
    return _steady("slow", 0.006, first, second)


def sleeping(first, second):
    time.sleep(0.005)
    return _steady("sleeping", 0, first, second)


def with_a_thread(first, second):
    def spin():
        while True:
            _note("thread")
            time.sleep(0.001)

    if not _calls:
        threading.Thread(target=spin, daemon=True).start()
    return _steady("owner", 0.002, first, second)


def _rival_has_run(name):
    names = [line.split()[0] for line in Path("diary").read_text().splitlines()] if _calls else []
    return name in names and "quick" in names[names.index(name) :] and names[-1] == "quick"


def crashing(first, second):
    if _rival_has_run("crashing"):
        os.kill(os.getpid(), signal.SIGKILL)
    return _steady("crashing", 0.002, first, second)


def hanging(first, second):
    if _rival_has_run("hanging"):
        _note("hung")
        time.sleep(600)
    return _steady("hanging", 0.002, first, second)


def crowded(first, second):
    if _rival_has_run("crowded") and not Path("was crowded").exists():
        Path("was crowded").touch()
        raise MemoryError
    return _steady("crowded", 0.002, first, second)


def slow_to_start(first, second):
    """Still slow when the turns begin."""
    return _steady("late", 0.006 if _calls < 30 else 0.002, first, second)
