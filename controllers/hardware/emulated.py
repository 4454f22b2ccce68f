"""The `emulated` rig: the compiled firmware between the real driver and the simulated arm."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from continuum.errors import InputError
from controllers.hardware.pneumatics import Pneumatics
from controllers.hardware.presets import REGULATORS, SENSORS
from controllers.hardware.rig_file import RigFile, default_trip
from controllers.hardware.serial_rig import SerialRig
from controllers.rigs.base import Reading
from firmware.build import build_image
from firmware.emulator.board import EmulatedBoard
from firmware.wiring import Wiring

if TYPE_CHECKING:
    from controllers.rigs.plant import MovingArm

_ARM_STEP = 0.01  # [s]


def rig_for(limits: Sequence[float], port: str, strips: bool = False) -> RigFile:
    """A Mega with a GP8403 output for each limit [Pa], and the smallest presets that serve."""
    highest = max(limits)
    regulators = [name for name, line in REGULATORS.items() if line.range >= highest]
    sensors = [name for name, line in SENSORS.items() if line.range >= default_trip(highest)]
    if len(limits) > 12 or not 5e3 <= min(limits) <= highest <= 700e3:
        raise InputError("the board has 12 channels for 5 to 700 kPa. Use --rig sim for this arm.")
    channels = [
        {"gp8403": 0x58 + index // 2, "output": index % 2, "input": f"A{index}"}
        for index in range(len(limits))
    ]
    parts = {"regulator": regulators[0], "sensor": sensors[0], "max_pressure": highest}
    pins = {"exhaust": 22, "emergency_stop": 23}
    spares = {"spare_inputs": ["A12", "A13", "A14", "A15"] if strips else []}
    return RigFile.model_validate(
        {"board": "mega", "port": port, "channels": channels} | parts | pins | spares
    )


def emulated_board(pneumatics: Pneumatics) -> EmulatedBoard:
    """The image that `softarm firmware flash` writes, wired to these pneumatics."""
    wiring = pneumatics.wiring
    dacs = {c.first for c in wiring.channels if c.output in ("gp8403", "mcp4728")}
    return EmulatedBoard(wiring.board, build_image(wiring.board.name), dacs, pneumatics)


class EmulatedRig(SerialRig):
    """Without an `arm`, the chambers fill and empty but there is no tip."""

    def __init__(
        self, wiring: Wiring, arm: "MovingArm | None" = None, seed: int = 0, real_time: bool = False
    ) -> None:
        self.pneumatics, self.moving = Pneumatics(wiring, seed), arm
        self.board = emulated_board(self.pneumatics)
        self._recent: list[np.ndarray] = []
        self._arm_lock = threading.Lock()
        try:
            if arm:
                arm.advance(self.pneumatics.chambers, _ARM_STEP)  # compiles before time matters
                self.pneumatics.on_advance = self._move_arm
            if real_time:
                self.board.run_in_real_time()
            super().__init__(wiring, self.board.port, None if real_time else self.board)
        except BaseException:
            self.board.close()
            raise

    def _move_arm(self, dt: float) -> None:
        self._recent.append(self.pneumatics.chambers.copy())
        if self.moving and len(self._recent) * dt > _ARM_STEP - 1e-9:
            with self._arm_lock:
                self.moving.advance(self._recent[(len(self._recent) - 1) // 2], _ARM_STEP)
            self._recent.clear()

    def step(self, pressures: np.ndarray, dt: float) -> Reading:
        reading = super().step(pressures, dt)
        if not self.moving:
            return reading
        with self._arm_lock:
            captured, tip = self.moving.new_frame()
            age, true_tip = self.moving.time - (captured or 0.0), self.moving.tip
        return dataclasses.replace(reading, tip=tip, tip_time=reading.time - age, true_tip=true_tip)

    def vent(self) -> None:
        try:
            super().vent()
        finally:
            self.board.close()
