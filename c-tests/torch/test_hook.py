"""What only the hook does: how it starts, and what it refuses."""

import textwrap

import pytest
from torchtest import BUILD, assert_clean, attempt

IMPORTS = "import sys, warnings, torch, cukeep\nfrom cukeep.hooks import torch as hook\n"
REPORT_THE_START = """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hook.enable()
        hook.enable()
    values = torch.arange(1 << 17)
    tensor = values.cuda()
    assert cukeep.device_get_allocator(0).get_pool_usage().in_use == tensor.nbytes and tensor.cpu().equal(values)
    print(torch.cuda.get_allocator_backend())
    for warning in caught:
        print(warning.category.__name__, warning.message)
"""


def run(program, **settings):
    return attempt("-c", IMPORTS + textwrap.dedent(program), **settings)


def compiler_that_fails(folder):
    """It leaves a file `called` beside itself."""
    compiler = folder / "c++"
    compiler.write_text(f"#!/bin/sh\ntouch '{folder}/called'\necho 'error: this one is broken' >&2\nexit 1\n")
    compiler.chmod(0o755)
    return compiler


def test_the_second_start_does_not_compile(tmp_path):
    assert_clean(run(REPORT_THE_START), "cukeep\n")
    assert list(BUILD.glob("torch-cache/cukeep/*.so"))
    assert_clean(run(REPORT_THE_START, CXX=compiler_that_fails(tmp_path)), "cukeep\n")
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(("compiler", "cause"), [("absent", "absent"), ("c++", "this one is broken")])
def test_without_a_compiler_there_is_one_warning_and_a_simpler_hook(tmp_path, compiler, cause):
    compiler_that_fails(tmp_path)
    result = run(REPORT_THE_START, CXX=tmp_path / compiler, XDG_CACHE_HOME=tmp_path)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    backend, warning = result.stdout.splitlines()
    assert backend == "pluggable"
    assert warning.startswith("RuntimeWarning ") and cause in warning and "statistics" in warning


def test_enabling_after_the_first_use_of_cuda_raises_and_changes_nothing():
    program = """
        tensor = torch.empty(128, device="cuda")
        try:
            hook.enable()
        except RuntimeError as error:
            assert "before" in str(error), error
            print(torch.cuda.get_allocator_backend(), torch.cuda.memory_allocated())
    """
    assert_clean(run(program), "native 512\n")


def test_sharing_with_another_process_raises_and_names_the_way_out():
    program = """
        from multiprocessing.reduction import ForkingPickler
        hook.enable()
        try:
            ForkingPickler.dumps(torch.empty(128, device="cuda"))
        except RuntimeError as error:
            print(error)
    """
    result = run(program)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    assert "another process" in result.stdout and "MemPool" in result.stdout


def test_the_variable_that_switches_caching_off_is_obeyed():
    program = """
        hook.enable()
        tensor = torch.empty(128, device="cuda")
        print(cukeep.device_get_allocator(0).get_pool_usage().reserved)
    """
    assert_clean(run(program, PYTORCH_NO_CUDA_MEMORY_CACHING=1), "0\n")


def test_a_child_drops_what_it_inherited_after_enabling_twice_and_with_a_history():
    program = """
        import importlib, os
        hook.enable()
        importlib.reload(hook).enable()
        torch.cuda.memory._record_memory_history(stacks="python")
        plain, recorded = torch.empty(128, device="cuda"), torch.empty(128, device="cuda")
        recorded.record_stream(torch.cuda.Stream())
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            del plain, recorded
            os._exit(0)
        print(os.wait()[1])
    """
    assert_clean(run(program), "0\n")


def test_a_capture_waits_for_a_destructor_that_would_break_it():
    program = """
        import ctypes, threading, time
        hook.enable()
        source, started = torch.empty(128, device="cuda"), threading.Event()

        def destroy_as_cublas_does(_):
            started.set()
            time.sleep(0.3)
            ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            cukeep.adopt(1, destroy_as_cublas_does, runtime=cukeep.device_runtime(0))
            started.wait()
            graph.capture_begin()
            source.clone()
            time.sleep(0.6)
            graph.capture_end()
    """
    assert_clean(run(program))


@pytest.mark.parametrize("ending", ["graph.capture_end()", "fail(graph)"])
def test_a_capture_on_an_external_stream_keeps_releases_out_until_it_ends(ending):
    program = f"""
        import contextlib, ctypes, time
        hook.enable()
        driver, native = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        source, old = torch.empty(128, device="cuda"), torch.empty(1 << 20, device="cuda")
        assert driver.cuStreamCreate(ctypes.byref(native), 1) == 0

        def fail(graph):
            driver.cusim_print_violations(0)
            driver.cuCtxSynchronize()
            with contextlib.suppress(RuntimeError):
                graph.capture_end()
                print("the capture was valid")

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.ExternalStream(native.value)):
            graph.capture_begin()
            source.clone()
            del old
            time.sleep(0.3)
            {ending}
        cukeep.flush()
        print(cukeep.get_counters().queued)
    """
    assert_clean(run(program, CUKEEP_ALLOCATOR="plain"), "0\n")


def test_a_fraction_does_not_count_what_other_frameworks_have_in_the_pool():
    program = """
        hook.enable()
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(0.25)

        def fits(size):
            try:
                return torch.empty(size, dtype=torch.uint8, device="cuda").is_cuda
            except torch.OutOfMemoryError:
                return False

        first = torch.empty(128, device="cuda")
        theirs = cukeep.Buffer(total // 2, allocator=cukeep.device_get_allocator(0))
        print(fits(total // 8), fits(total // 3))
        torch.cuda.empty_cache()
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            print(fits(total // 8), fits(total // 3))
    """
    assert_clean(run(program), "True False\nTrue False\n")


def test_running_out_in_a_capture_leaves_it_valid_though_an_older_graph_has_died():
    program = """
        hook.enable()
        source = torch.empty(128, device="cuda")
        for _ in range(2):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                result = source.clone()
                try:
                    torch.empty(1 << 40, device="cuda")
                except torch.OutOfMemoryError:
                    print("caught")
    """
    assert_clean(run(program), "caught\ncaught\n")


def test_a_snapshot_has_every_annotation():
    program = """
        hook.enable()
        torch.cuda.init()
        torch.cuda.memory._record_memory_history(stacks="python", global_record_annotations=True)
        for name in ("forward", "backward"):
            with torch.profiler.record_function(name):
                torch.empty(128, device="cuda")
        print(*(each["name"] for each in torch.cuda.memory._snapshot()["external_annotations"]))
    """
    assert_clean(run(program), "forward forward backward backward\n")
