"""Skipping what this machine can't do, which CI never may."""

import os

import pytest


def need(condition, reason):
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)
