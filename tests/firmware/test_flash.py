import contextlib

import pytest

import firmware
from continuum import RigError
from firmware.boards import BOARDS
from firmware.driver import Driver
from firmware.emulator.board import EmulatedBoard
from firmware.emulator.signals import Inputs
from firmware.port import Port


class Unwired:
    def advance(self, outputs, dt):
        return Inputs({}, None)


@pytest.mark.parametrize("name", ["uno", "mega"])
def test_a_blank_board_is_flashed_through_its_bootloader_and_answers(avr_tools, softarm, name):
    firmware.build_image(name)
    with contextlib.closing(EmulatedBoard(BOARDS[name], None, [], Unwired())) as board:
        with board.running_while_spoken_to():
            result = softarm("firmware", "flash", "--board", name, "--port", board.port)
        assert (result.status, result.out[:20]) == (0, "Flashed and verified"), result.err
        board.run_in_real_time()
        assert softarm("vent", "--port", board.port).out == "Vented.\n"


def test_a_board_without_the_firmware_is_named_as_such(avr_tools):
    with (
        contextlib.closing(EmulatedBoard(BOARDS["uno"], None, [], Unwired())) as board,
        contextlib.closing(Port(board.port)) as port,
        pytest.raises(RigError, match="softarm firmware flash"),
    ):
        Driver(port, board).vent()
