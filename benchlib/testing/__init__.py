"""Tests that any loader must pass. They need pytest."""

import pytest

pytest.register_assert_rewrite("benchlib.testing.contract")

from benchlib.testing.contract import LoaderContract  # noqa: E402

__all__ = ["LoaderContract"]
