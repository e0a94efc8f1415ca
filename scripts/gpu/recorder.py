"""A pytest plugin that writes down each result at once, so that a crash loses only one.

It leaves out the tests that are already in the file, so a new run goes on where the last one ended.
"""

import faulthandler
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest


class Recorder:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds = path, seconds
        self.stderr = os.dup(2)  # Pytest redirects the original while a test runs.
        self.earlier = dict(map(json.loads, path.read_text().splitlines()))
        self.failed = False

    def write(self, test: str, outcome: str, detail: str = "") -> None:
        with self.path.open("a") as file:
            print(json.dumps([test, [outcome, detail]]), file=file)

    def note(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.skipped:
            self.write(report.nodeid, "skipped", report.longrepr[2].removeprefix("Skipped: "))
        elif report.failed:
            self.write(report.nodeid, "failed", report.longreprtext)
            self.failed = True

    pytest_collectreport = note

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [i for i in items if self.earlier.get(i.nodeid, ["not run"])[0] == "not run"]
        for item in items:
            self.write(item.nodeid, "not run")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self.failed = False
        self.write(item.nodeid, "crashed")  # Until it proves otherwise.
        faulthandler.dump_traceback_later(self.seconds, exit=True, file=self.stderr)
        result = yield
        if self.failed and (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            # After some faults every CUDA call fails. Then this raises, which ends the process.
            torch.cuda.synchronize()
        faulthandler.cancel_dump_traceback_later()
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.failed:
            return
        self.note(report)
        if report.passed and report.when == "call":
            self.write(report.nodeid, "passed")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record", type=Path)
    parser.addoption("--seconds-each", type=float)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(config.option.record, config.option.seconds_each))
