import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, run_python
from toolchain import import_library

import torchbridge

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
MAJOR, MINOR, PATCH = map(int, re.findall(r"\d+", torchbridge.__version__)[:3])
THIS, NEXT = f"{MAJOR}.{MINOR}.{PATCH}", f"{MAJOR}.{MINOR}.{PATCH + 1}"


@pytest.fixture(scope="module")
def cmake_folder():
    return Path(run_python("-m", "torchbridge", "--cmakedir").stdout.strip())


def configure(folder, lines, *options):
    head = ["cmake_minimum_required(VERSION 3.19)"]
    (folder / "CMakeLists.txt").write_text("\n".join(head + lines))
    command = ["cmake", "-S", folder, "-B", folder / "build", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_the_include_folder_is_printed_alone():
    assert (
        run_python("-m", "torchbridge", "--includedir").stdout == torchbridge.get_include() + "\n"
    )


@needs_cmake
def test_which_versions_are_accepted(cmake_folder, tmp_path):
    accepted = ["", "0.1", THIS, f"{THIS} EXACT", f"0.1...{THIS}", f"0.1...<{NEXT}"]
    refused = [NEXT, "0.1 EXACT", f"0.1...<{THIS}", "0.1...0.1.9", f"{NEXT}...99"]
    lines = ["project(versions NONE)"]
    for request in accepted + refused:
        lines.append(f"find_package(torchbridge {request} CONFIG QUIET)")
        lines.append(f'message(STATUS "[{request}] ${{torchbridge_FOUND}}")')
    # As scikit-build-core does it: the prefix is site-packages.
    printed = configure(tmp_path, lines, f"-DCMAKE_PREFIX_PATH={cmake_folder.parent.parent}")
    for request in accepted + refused:
        assert f"[{request}] {int(request in accepted)}" in printed


@needs_cmake
def test_a_project_in_plain_c(cmake_folder, tmp_path):
    shutil.copy(ROOT / "examples/row_sums.c", tmp_path)
    lines = [
        "project(row_sums C)",
        "find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)",
        "find_package(torchbridge CONFIG REQUIRED)",
        "Python_add_library(row_sums MODULE WITH_SOABI row_sums.c)",
        "target_link_libraries(row_sums PRIVATE torchbridge::headers)",
        'file(GENERATE OUTPUT $<CONFIG>.txt CONTENT "$<TARGET_FILE:row_sums>")',
    ]
    options = f"-Dtorchbridge_DIR={cmake_folder}", f"-DPython_EXECUTABLE={sys.executable}"
    configure(tmp_path, lines, "-DCMAKE_BUILD_TYPE=Release", *options)
    subprocess.run(["cmake", "--build", tmp_path / "build", "--config", "Release"], check=True)
    module = import_library(Path((tmp_path / "build/Release.txt").read_text()))
    assert module.row_sums(torch.ones(2, 3)).tolist() == [3, 3]
