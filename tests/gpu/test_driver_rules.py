"""The driver's rules that the stand-in models. On a GPU, these tests check the model."""

import ctypes

import pytest
import torch
from cuda_arrays import checked, current_context, driver, on_new_thread, second_context
from racing import makes_wait, side_stream, stall, stream_of, zeros

from torchbridge._cuda import compiler, loader, sources

Mode = driver.CUstreamCaptureMode
GLOBAL = Mode.CU_STREAM_CAPTURE_MODE_GLOBAL
LOCAL = Mode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
RELAXED = Mode.CU_STREAM_CAPTURE_MODE_RELAXED


def status(answer):
    return answer[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def test_the_legacy_stream_orders_itself_against_blocking_streams_only():
    legacy, blocking = stream_of(1), stream_of(int(checked(driver.cuStreamCreate(0))))
    for other, waits in [(blocking, True), (stream_of(2), True), (side_stream(), False)]:
        assert makes_wait(legacy, other, lambda: None) == waits
        assert makes_wait(other, legacy, lambda: None) == waits


def test_an_event_is_pending_until_its_work_is_done_and_a_wait_keeps_what_it_saw():
    first, second, idle = side_stream(), side_stream(), side_stream()
    event = checked(driver.cuEventCreate(2))
    with torch.cuda.stream(first):
        stall()
    checked(driver.cuEventRecord(event, first.cuda_stream))
    checked(driver.cuStreamWaitEvent(second.cuda_stream, event, 0))
    assert status(driver.cuEventQuery(event)) == "NOT_READY"
    checked(driver.cuEventRecord(event, idle.cuda_stream))
    checked(driver.cuEventSynchronize(event))
    assert not second.query()
    second.synchronize()
    assert first.query()


def test_contexts_own_their_events_and_default_streams():
    side, primary = side_stream(), current_context()
    with second_context() as context:
        event = checked(driver.cuEventCreate(2))
        assert int(checked(driver.cuStreamGetCtx(1))) == int(context) != primary
        assert status(driver.cuEventRecord(event, side.cuda_stream)) == "INVALID_HANDLE"
        checked(driver.cuEventRecord(event, 1))
        checked(driver.cuStreamWaitEvent(side.cuda_stream, event, 0))
    assert current_context() == primary
    assert status(on_new_thread(lambda: driver.cuStreamGetCtx(1))) == "INVALID_CONTEXT"


@pytest.mark.parametrize(
    ("capture_mode", "thread_mode", "same_thread", "forbidden"),
    [
        (GLOBAL, GLOBAL, True, True),
        (GLOBAL, GLOBAL, False, True),
        (GLOBAL, LOCAL, True, True),
        (GLOBAL, LOCAL, False, False),
        (GLOBAL, RELAXED, True, False),
        (LOCAL, GLOBAL, True, True),
        (LOCAL, GLOBAL, False, False),
        (RELAXED, GLOBAL, True, False),
    ],
)
def test_when_a_host_wait_spoils_another_streams_capture(
    capture_mode, thread_mode, same_thread, forbidden
):
    capturing, other = side_stream().cuda_stream, side_stream().cuda_stream

    def wait():
        previous = checked(driver.cuThreadExchangeStreamCaptureMode(thread_mode))
        answer = driver.cuStreamSynchronize(other)
        checked(driver.cuThreadExchangeStreamCaptureMode(previous))
        return answer

    checked(driver.cuStreamBeginCapture(capturing, capture_mode))
    statuses = [status(wait() if same_thread else on_new_thread(wait))]
    statuses.append(status(driver.cuStreamEndCapture(capturing)))
    spoilt = ["STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_INVALIDATED"]
    assert statuses == (spoilt if forbidden else ["SUCCESS"] * 2)


def test_the_errors_of_a_capture():
    first, second, outside = (side_stream().cuda_stream for _ in range(3))
    event = checked(driver.cuEventCreate(2))
    for recorder, error in [(second, "MERGE"), (outside, "ISOLATION")]:
        for stream in (first, second):
            checked(driver.cuStreamBeginCapture(stream, RELAXED))
        checked(driver.cuEventRecord(event, recorder))
        waited = driver.cuStreamWaitEvent(first, event, 0)
        state = checked(driver.cuStreamIsCapturing(first))
        ended = [status(driver.cuStreamEndCapture(stream)) for stream in (first, second)]
        assert status(waited) == f"STREAM_CAPTURE_{error}"
        assert (int(state), ended[0]) == (2, "STREAM_CAPTURE_INVALIDATED")


def test_a_function_is_found_in_the_form_that_a_version_had():
    def find(name, version):
        return int(checked(driver.cuGetProcAddress(name, version, 0)))

    assert find(b"cuCtxGetId", 11080) == 0
    assert len({find(b"cuStreamGetCaptureInfo", v) for v in (10010, 12000, 12030)}) == 3
    assert find(b"cuStreamGetCtx", 12000) != find(b"cuStreamGetCtx", 12050)
    t, device = zeros(), ctypes.c_int(-1)
    get_device = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(find(b"cuCtxGetDevice", 12000))
    assert (get_device(ctypes.byref(device)), device.value) == (0, t.device.index)


def test_work_needs_a_current_context():
    address = zeros().data_ptr()
    for call in (
        lambda: driver.cuMemAlloc(16),
        lambda: driver.cuStreamCreate(0),
        lambda: driver.cuEventCreate(0),
        lambda: driver.cuMemsetD8Async(address, 0, 16, 0),
        lambda: driver.cuMemcpyAsync(address, address + 16, 16, 0),
    ):
        assert (status(on_new_thread(call)), status(call())) == ("INVALID_CONTEXT", "SUCCESS")


def empty_kernel(attributes=""):
    """Its image, and its handle."""
    text = f'extern "C" __global__ void {attributes} k() {{}}'
    files, wanted = sources.read_source(text, "rules::k", ()).files(), compiler.Wanted("k", (), "")
    request = compiler.Request(files, (wanted,), (), loader.architecture(0))
    image = compiler.compile_module(request).image
    library = checked(driver.cuLibraryLoadData(image, [], [], 0, [], [], 0))
    return image, checked(driver.cuLibraryGetKernel(library, b"k"))


def test_what_a_launch_refuses():
    (image, kernel), stream = empty_kernel(), side_stream().cuda_stream

    def launch(function=kernel, grid=(1, 1, 1), block=(1, 1, 1), shared=0):
        return status(driver.cuLaunchKernel(function, *grid, *block, shared, stream, 0, 0))

    assert launch(block=(1024, 1, 1), shared=48 * 1024) == "SUCCESS"
    for wrong in {"block": (32, 33, 1)}, {"grid": (1, 65536, 1)}, {"shared": 48 * 1024 + 1}:
        assert launch(**wrong) == "INVALID_VALUE"
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuKernelSetAttribute(limit, 60_000, kernel, 0))
    assert (launch(shared=60_000), launch(shared=60_001)) == ("SUCCESS", "INVALID_VALUE")
    with second_context():
        module = checked(driver.cuModuleLoadData(image))
        assert launch(checked(driver.cuModuleGetFunction(module, b"k"))) == "INVALID_HANDLE"


def launch_with(kernel, blocks, cluster=None):
    """In clusters, or else cooperatively."""
    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    if cluster:
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sizes = attribute.value.clusterDim
        sizes.x, sizes.y, sizes.z = cluster, 1, 1
    else:
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 256, 1, 1
    config.hStream, config.attrs, config.numAttrs = side_stream().cuda_stream, [attribute], 1
    return status(driver.cuLaunchKernelEx(config, kernel, 0, 0))


def test_a_cooperative_grid_must_be_resident():
    _, kernel = empty_kernel()
    occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
    most = checked(occupancy(int(kernel), 256, 0)) * loader.multiprocessors(0)
    assert launch_with(kernel, most) == "SUCCESS"
    assert launch_with(kernel, most + 1) == "COOPERATIVE_LAUNCH_TOO_LARGE"


def test_a_cluster_divides_the_grid_and_has_at_most_eight_blocks(hopper):
    _, kernel = empty_kernel()
    assert launch_with(kernel, 16, cluster=8) == "SUCCESS"
    assert "SUCCESS" not in (launch_with(kernel, 16, cluster=16), launch_with(kernel, 3, cluster=2))


def test_what_a_tensor_map_refuses(hopper):
    """By ctypes, since cuda.bindings does not align a descriptor as cuda.h asks."""
    address = checked(driver.cuGetProcAddress(b"cuTensorMapEncodeTiled", 12000, 0)[:2])
    function, memory, out = ctypes.CFUNCTYPE(ctypes.c_int)(int(address)), zeros(), torch.empty(32)

    def encode(offset=0, rows=8, stride=256, box=(16, 8), swizzle=0):
        float32, start = 7, ctypes.c_void_p(memory.data_ptr() + offset)
        wide = [(ctypes.c_uint64 * 2)(*one) for one in ((64, rows), (stride,))]
        narrow = [(ctypes.c_uint32 * 2)(*one) for one in (box, (1, 1))]
        arguments = ctypes.c_void_p(out.data_ptr()), float32, 2, start, *wide, *narrow
        return status([driver.CUresult(function(*arguments, 0, swizzle, 0, 0))])

    # A stride may be less than a row: a tensor's axes need not be in the order of their strides.
    for right in {}, {"offset": 16}, {"swizzle": 2}, {"box": (256, 4)}, {"stride": 16}:
        assert encode(**right) == "SUCCESS"
    for wrong in [
        *({"offset": 8}, {"rows": 0}, {"rows": 2**32 + 1}, {"stride": 264}, {"stride": 2**40}),
        *({"box": (3, 8)}, {"box": (16, 257)}, {"box": (16, 0)}, {"swizzle": 1}),
    ]:
        assert encode(**wrong) == "INVALID_VALUE"
