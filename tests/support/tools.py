"""Programs that some tests need."""

import os
import shutil

import pytest


def require(program):
    """The program's path. Without it a user's run skips the test, and CI fails it."""
    return shutil.which(program) or missing(f"needs {program}")


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
