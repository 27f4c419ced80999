import time

import pytest

from benchlib.kinds.suite import sampling


def test_no_system_call_comes_between_a_setup_and_a_short_call(monkeypatch):
    events, ticks = [], iter(range(1000))
    monkeypatch.setattr(sampling.time, "perf_counter", lambda: next(ticks) * 1e-7)
    monkeypatch.setattr(sampling.time, "thread_time", lambda: events.append("reading") or len(events))
    clock = sampling.CallClock()
    for _ in range(2):
        events.append("setup")
        # The setup's time on the CPU is not the call's.
        assert clock(lambda: events.append("call")) == pytest.approx((1e-7, 1e-7))
    assert events[-3:] == ["setup", "call", "reading"]


def test_a_wait_is_seen_after_short_calls():
    clock = sampling.CallClock()
    for _ in range(100):
        clock(int)
    seconds, worked = clock(lambda: time.sleep(0.05))
    assert seconds >= 0.05 and worked < 0.01
