"""The shared test for memos and the shared measure of error, on known times and known errors."""

import itertools
import math

import pytest
import torch

from benchlib.measure import errors, memos


@pytest.mark.parametrize(
    ("new", "again", "only_sure", "is_found"),
    [
        (100e-6, 1e-6, True, True),
        (10e-3, 8e-3, False, True),
        (10e-3, 3e-3, True, False),
        (100e-6, 40e-6, False, True),
        (100e-6, 70e-6, False, False),
        (10e-6, 1e-7, False, False),
    ],
)
def test_a_saving_counts_by_its_share_and_its_seconds(monkeypatch, new, again, only_sure, is_found):
    monkeypatch.setattr(memos._Processor, "forget", lambda _: None)
    fresh = (itertools.chain([new], itertools.repeat(again)).__next__ for _ in itertools.count())
    assert memos.find_saving(fresh, only_sure=only_sure) == ((new, again) if is_found else None)


@pytest.mark.parametrize("period", [2, 3, 4, 5])
def test_periodic_work_is_no_saving(period):
    timer = itertools.cycle([0.1] + [0.001] * (period - 1)).__next__
    assert memos.find_saving(itertools.repeat(timer)) is None


@pytest.mark.parametrize("chunk", [7, 1 << 15])
def test_an_error_does_not_depend_on_the_chunks(monkeypatch, chunk):
    monkeypatch.setattr(errors, "_SMALLEST_CHUNK", chunk)
    right = torch.full([20, 10], 2.0, dtype=torch.float64).T
    right[:, 0] = -1e9  # a mask, which is no typical value
    found = right.float()
    found[9, 19] = 3
    error = errors.error_of(found, right)
    assert error == pytest.approx((0.25 / 200**0.5, 0.25, False, 1, 1e9 * 10**0.5))
    found[0, 1] = math.nan
    assert errors.error_of(found, right).worst == math.inf
    assert errors.error_of(torch.arange(200) % 150, torch.arange(200))[:3] == (0.25, 0.25, True)
