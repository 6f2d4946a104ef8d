"""The self-test of a streaming model."""

from tests.firmware.harness import compiled, program
from tests.firmware.test_sessions import DEVICES, SELF_TEST, c_files, talk
from tests.npu.models import Net, q


def test_the_self_test_notices_a_state_that_is_not_carried(tmp_path):
    net = Net((1, 1, 4, 8))
    state = net.input("state_in", (1, 1, 4, 16), "int8", q(0.07, 11))
    carried = net.op("ADD", net.layer(net.x, 16), state, quant=q(0.07, 11), name="state_out")
    compiled(net.graph(net.layer(carried, 2), carried), tmp_path)
    assert talk(program(tmp_path, SELF_TEST, *c_files(tmp_path), DEVICES)) == ["ok"]
    source = tmp_path / "firmware/m_self_test.c"
    source.write_text(source.read_text().replace("status = m_step(", "m_reset_state(&state); status = m_step("))
    assert talk(program(tmp_path, SELF_TEST, *c_files(tmp_path), DEVICES)) != ["ok"]
