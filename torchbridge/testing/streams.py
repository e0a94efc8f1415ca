"""Checks that a captured graph has all of the function's launches."""

import contextlib
import warnings
from collections.abc import Iterator

import torch

from .buffers import LARGE, Patterns, is_plain, on_host, pattern, write
from .cases import Case
from .memory_checks import MemoryChecks
from .report import Failure, Progress, error_text
from .runs import Run, wait
from .tolerances import is_inexact


def _obstacle(case: Case) -> str | None:
    devices = {one.device for one in case.arrays.values()}
    arguments = case.kernel.arguments.values() if case.kernel else ()
    obstacles = {
        "the example is not on a CUDA device": all(one.type != "cuda" for one in devices),
        "it draws random numbers": case.subject.is_random or case.traits.draws,
        "the operator is tagged cudagraph_unsafe": "cudagraph_unsafe" in case.subject.tags,
        "an argument is on another device": len(devices) > 1,
        "a size depends on data": any(one.counted_by is not None for one in arguments),
    }
    return next(filter(obstacles.get, obstacles), None)


def _replace_if_invalid(stream: int) -> bool:
    """With an empty capture. If torch 2.11 fails to end one, its allocator never frees again."""
    with contextlib.suppress(ImportError):  # Torch for Linux depends on it.
        from cuda.bindings import driver

        invalid = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_INVALIDATED
        if driver.cuStreamIsCapturing(stream)[1] == invalid:
            driver.cuStreamEndCapture(stream)
            driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0))
            return True
    return False


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: torch.device) -> Iterator[None]:
    """After a failure, torch.cuda.graph leaves its stream current and the generator capturing."""
    generator = torch.cuda.default_generators[device.index]
    state = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        with torch.cuda.stream(stream := torch.cuda.Stream(device)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin()
            try:
                yield
            finally:
                was_invalid = _replace_if_invalid(stream.cuda_stream)
                graph.capture_end()
            if was_invalid:
                raise RuntimeError("it made a call that a capture does not allow")
    finally:
        generator.graphsafe_set_state(state)


def check_stream(memory: MemoryChecks, progress: Progress) -> None:
    case = memory.case
    text: str | None
    if reason := _obstacle(case):
        return progress.cannot_run("stream", reason)
    call, graph = Run(case, {}, Patterns()), torch.cuda.CUDAGraph()
    named, device = case.arguments(call.tensors), next(iter(case.arrays.values())).device
    # A launch on another stream runs at once. It gets other values than the replay will.
    for tensor in call.tensors.values():
        if is_inexact(tensor.dtype):
            write(tensor, pattern(tensor.dtype, LARGE))
    wait(case)
    try:
        with torch.cuda.device(device), _capturing(graph, device), torch.no_grad():
            returned = case.subject.call(named, case.positional)
    except Exception as error:
        text = f"cannot be captured: {error_text(error.__context__ or error)}"
        if not case.kernel:  # Torch's own functions may wait for the device too.
            return progress.cannot_run("stream", f"it {text}")
        advice = (
            "Launch on the stream of the call. If the kernel must wait for the device, make it an"
            " operator with tags='cudagraph_unsafe'."
        )
        raise Failure("stream", text, advice) from error
    wait(case)
    results = call.collect(returned)
    for one in results.values():
        if is_plain(one) and one.is_cuda and one.is_contiguous() and not one.is_conj():
            write(one, pattern(one.dtype, LARGE))
    call.fill()
    graph.replay()
    wait(case)
    if text := memory.difference({label: on_host(one) for label, one in results.items()}):
        advice = (
            "Launch on the stream of the call: x.stream of a view, call.stream() in C++, or else"
            " torch.cuda.current_stream()."
        )
        raise Failure("stream", f"is missing from a captured graph: after a replay, {text}", advice)
    progress.passed("stream")
