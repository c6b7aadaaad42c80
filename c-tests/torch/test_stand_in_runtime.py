"""The stand-in runtime lets the simulated driver judge what PyTorch does."""

from torchtest import attempt

FORGETS_RECORD_STREAM = """
import torch
side, values = torch.cuda.Stream(), torch.arange(1000)
source = values.cuda()
assert source.clone().cpu().equal(values)
with torch.cuda.stream(side):
    torch.cuda._sleep(10**10)
    copy = source.clone()
assert not side.query()
del source
values.cuda()
"""


def test_a_tensor_that_is_reused_too_early_is_a_race():
    result = attempt("-c", FORGETS_RECORD_STREAM)
    assert result.returncode == 1 and result.stderr.startswith("cusim: violation: race: "), result.stderr
