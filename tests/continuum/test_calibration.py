import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import continuum
from controllers.running.programs import calibration_program


def test_swapped_hoses_a_turned_frame_and_lag_are_found_without_touching_density(make_arm):
    """The truth is another arm file, and its log is scrambled by hand."""
    rough = make_arm(repeat=2, viscosity=12e3)
    truth = make_arm(repeat=2, young=0.38e6, viscosity=9e3, cap={"length": 0.012})
    hoses, random = np.array([4, 0, 2, 1, 3, 5]), np.random.default_rng(0)
    turn = Rotation.from_rotvec([2.0, -1.0, 0.7])

    def measured(times, commands):
        inside = np.zeros_like(commands)
        for row in range(1, len(times)):
            inside[row] = inside[row - 1] + (commands[row] - inside[row - 1]) * (
                1 - np.exp(-0.02 / 0.15)
            )
        tips = continuum.simulate(truth, times, inside[:, np.argsort(hoses)]).tip
        return turn.apply(tips) + np.array([0.5, -0.2, 1.0])

    plan = calibration_program(rough.limits, quick=True)
    times, commands = plan.times[::2], plan.pressures[::2]
    tips = measured(times, commands) + random.normal(0, 2e-4, (len(times), 3))
    tips[random.random(len(times)) < 0.05] = np.nan
    fit = continuum.calibrate(rough, continuum.Log(times, commands, tips))

    assert fit.error_after < 0.7e-3 < 5e-3 < fit.error_before
    assert fit.arm.segments == rough.segments
    assert (fit.arm.hoses // 3 == hoses // 3).all()
    assert fit.arm.fit.lag + fit.arm.fit.delay == pytest.approx(0.14, abs=0.03)
    fresh = commands[:500, ::-1] * 1.2
    errors = continuum.simulate(fit.arm, times[:500], fresh).tip - measured(times[:500], fresh)
    assert np.sqrt((errors**2).sum(1).mean()) < 1e-3


@pytest.mark.parametrize(
    ("swing", "motion", "rows", "message"),
    [
        (0, 0.01, 400, "no pressure changes"),
        (5e4, 0, 400, "hardly with the pressures"),
        (5e4, 0.01, 10, "10 tip positions"),
        (5e4, 10, 400, "Check the units"),
    ],
)
def test_a_log_that_cannot_be_fitted_is_refused(make_arm, swing, motion, rows, message):
    times = np.arange(rows) / 20
    waves = 1 + np.sin(np.outer(times, [1, 1.3, 1.7]))
    noise = np.random.default_rng(0).normal(0, 3e-4, waves.shape)
    with pytest.raises(continuum.InputError, match=message):
        continuum.calibrate(
            make_arm(repeat=1), continuum.Log(times, swing * waves, motion * waves + noise)
        )
