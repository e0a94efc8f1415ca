"""The steps of scripts/gpu.sh. Each goes on past a failure, and all share one time limit.

Other options go to pytest.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SECONDS_IN_ALL, SECONDS_FOR_A_TEST = 465, 150
MOST_FAILURES_SHOWN, LINES_OF_A_FAILURE = 8, 14
FIRST = [f"tests/gpu/test_{one}.py" for one in ("driver_rules", "cuda_source", "cuda_launches")]

Results = dict[str, list[str]]  # Each test's outcome, and the reason for it.


class Steps:
    def __init__(self, work: Path, seconds: float) -> None:
        self.work, self.deadline = work, time.monotonic() + seconds

    def run(
        self, *arguments: str | Path, seconds: float = 1e9, **variables: str
    ) -> tuple[bool, str]:
        """Python with these arguments: whether it succeeded, and what it printed."""
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds < 1:
            return False, "There was no time left."
        paths = [self.work / "site", HERE, os.environ.get("PYTHONPATH")]
        variables |= {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
        # A file and not a pipe, which a process that was left behind could hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            command = [
                "timeout",
                "--signal=KILL",
                f"{seconds:.0f}",
                sys.executable,
                "-u",
                *arguments,
            ]
            done = subprocess.run(
                command,
                cwd=ROOT,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(0)
            ending = f"\nKilled, or stopped after {seconds:.0f} s." if done.returncode == -9 else ""
            return done.returncode == 0, log.read().rstrip() + ending

    def test(self, *arguments: str | Path, seconds_each: float = SECONDS_FOR_A_TEST) -> Results:
        """After a crash or a hang, a new process takes the tests that are left."""
        record = self.work / "results"
        record.touch()
        options = "-p", "recorder", f"--record={record}", f"--seconds-each={seconds_each}"
        options += "-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"
        results: Results = {}
        while True:
            # The safe path keeps the checkout, which has no extension, from hiding the build.
            _, log = self.run("-m", "pytest", *options, *arguments, PYTHONSAFEPATH="1")
            latest = dict(map(json.loads, record.read_text().splitlines()))
            moved_on = latest.keys() != results.keys() or any(
                v[0] != results[k][0] for k, v in latest.items()
            )
            for test, (outcome, _) in latest.items():
                if outcome == "crashed":
                    latest[test] = (
                        results[test]
                        if results.get(test, [""])[0] == outcome
                        else [outcome, first_of_a_dump(log)]
                    )
            results = latest
            if not moved_on or all(outcome != "not run" for outcome, _ in results.values()):
                return results or {"pytest": ["failed", log]}


def first_of_a_dump(log: str) -> str:
    """Python prints the innermost frames first."""
    start = max(log.rfind("Fatal Python error"), log.rfind("Timeout ("))
    return log if start < 0 else "\n".join(log[start:].splitlines()[:LINES_OF_A_FAILURE])


def quoted(log: str) -> str:
    lines = [line[:200] for line in log.splitlines() if line.strip(" ^")]
    return "\n".join(["```text", *lines[-LINES_OF_A_FAILURE:], "```"])


def counted(outcomes: list[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())


def describe(results: Results) -> list[str]:
    """A line for each test function, then the first few failures, and then the totals."""
    files: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for test, (outcome, detail) in results.items():
        file, _, name = test.partition("::")
        reason = f" ({detail.splitlines()[0][:100]})" if outcome == "skipped" and detail else ""
        files[file][name.partition("[")[0] or "the whole file"].append(outcome + reason)
    lines: list[str] = []
    for file, functions in files.items():
        lines += ["", f"### {file}", ""]
        lines += [f"- {name.removeprefix('test_')}: {counted(o)}" for name, o in functions.items()]
    failures = [item for item in results.items() if item[1][0] in ("failed", "crashed")]
    for place, (test, (outcome, detail)) in enumerate(failures):
        lines += ["", f"{test} {outcome}."]
        lines += [quoted(detail)] if place < MOST_FAILURES_SHOWN else []
    return [*lines, "", f"In all: {counted([outcome for outcome, _ in results.values()])}."]


def report(steps: Steps, pytest_arguments: list[str], say: Callable[..., None]) -> bool:
    found, facts = steps.run(HERE / "facts.py", seconds=60)
    say("# torchbridge on CUDA", "", facts if found else quoted(facts))
    places = "--build-base", steps.work / "build", "--build-lib", steps.work / "site"
    built, log = steps.run("setup.py", "--quiet", "build", *places, seconds=200)
    if not built:
        say("", "## The build failed", "", quoted(log))
        return False

    # A run may not finish, so what only a GPU can show comes before the rest.
    say("", "## The driver's rules, and CUDA source")
    first = steps.test(*FIRST, *pytest_arguments)
    say(*describe(first))

    say("", "## Timings", "")
    timed = True
    for group in ("launch", "cuda", "cuda_source"):
        succeeded, table = steps.run("scripts/benchmark/run.py", "--only", group, seconds=45)
        timed &= succeeded
        shown = table if group == "launch" else table.partition("\n")[2]  # One heading is enough.
        say(shown if succeeded else quoted(table))

    say("", "## The other tests")
    results = first | steps.test("tests/gpu", *pytest_arguments)
    say(*describe({test: result for test, result in results.items() if test not in first}))
    outcomes = {outcome for outcome, _ in results.values()}
    return found and timed and "passed" in outcomes and outcomes <= {"passed", "skipped"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-report.md")
    options, pytest_arguments = parser.parse_known_args()
    start = time.monotonic()
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with (
        options.report.open("w") as file,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work,
    ):

        def say(*lines: str) -> None:
            """At once, so that a run that is cut off leaves what it had."""
            for stream in file, sys.stdout:
                print(*lines, sep="\n", file=stream, flush=True)

        succeeded = report(Steps(Path(work), SECONDS_IN_ALL), pytest_arguments, say)
        say("", f"{'All passed' if succeeded else 'FAILED'}, in {time.monotonic() - start:.0f} s.")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
