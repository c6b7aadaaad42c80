"""The examples and the demo, as the main build made them."""

import re
import sys

import pytest
from packagetest import BUILD, ROOT, check_example, run

DEMO = BUILD / "examples/demo"


@pytest.mark.parametrize("name", ["c", "cpp"])
def test_compiled_example(name):
    check_example(name, BUILD / f"examples/{name}/example_{name}")


def test_ctypes_example():
    check_example("ctypes", sys.executable, ROOT / "examples/ctypes/main.py", LD_LIBRARY_PATH=BUILD / "lib")


def test_demo_without_a_gpu():
    output = run(sys.executable, ROOT / "examples/demo/demo.py", DEMO, CUDA_VISIBLE_DEVICES="")
    assert output.startswith("No GPU was found, so this works on the host.\n")
    assert "16777216 of 16777216 bytes are right" in output
    assert output.count("CRASH: ") + output.count("DAMAGE: ") == output.count("fine: ") == 4
    assert "inline:     at most 1 alive at once" in output
    assert "on the simulated driver" in output and "100 replays were right" in output
    pool, virtual = map(int, re.findall(r"pool +reserved at most (\d+) MiB for", output))
    assert virtual < pool


def test_demo_work_on_the_simulated_driver():
    output = run(DEMO / "demo_work", LD_LIBRARY_PATH=BUILD / "sim")
    assert output.startswith("Working on CUDA device 0.\n")
    assert "16777216 of 16777216 bytes are right" in output
