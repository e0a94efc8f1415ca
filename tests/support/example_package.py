"""Builds examples/rmsnorm with a compiler alone, and runs its own tests."""

import shutil

from support import ROOT, run_python

SOURCES = ROOT / "examples/rmsnorm/src"


def package_in(folder):
    shutil.copy(SOURCES.parent / "test_rmsnorm.py", folder)
    return shutil.copytree(SOURCES / "rmsnorm", folder / "rmsnorm")


def run_its_tests(folder):
    done = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--rootdir", folder, folder)
    assert " passed" in done.stdout
