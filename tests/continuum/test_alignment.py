"""A pressure log and a tracker's export on two clocks, from an arm that the test integrates."""

import numpy as np
import pytest
from scipy import signal

from continuum import InputError, import_log, read_log

TIMES = np.arange(0, 60, 0.002)


def steps(seed, period=TIMES[-1] + 1):
    """(len(TIMES), 3) [kPa]."""
    levels = np.random.default_rng(seed).uniform(0, 80, (100, 3))
    return levels[(TIMES % period / 1.3).astype(int)]


@pytest.fixture
def read(tmp_path):
    def read(pressures, ahead, faster=0.0, logged=None, **choices):
        lagged = signal.lfilter([0.02], [1, -0.98], pressures, axis=0)  # 0.1 s, then a swing
        lagged = signal.lfilter(*signal.bilinear([100], [1, 4, 100], 500), lagged, axis=0)
        bend = lagged @ [[1, 0], [-0.5, 0.87], [-0.5, -0.87]] / 80
        tip = 60 * np.column_stack([np.sin(bend), np.cos(np.hypot(*bend.T))])
        tip += np.random.default_rng(0).normal(0, 0.2, tip.shape)
        tip[9000:9500] = 0
        frames = np.column_stack([TIMES - 4, tip])[2000::8]
        clock = 1e3 * (ahead + (TIMES - 4) * (1 + faster))
        rows = np.column_stack([clock, pressures if logged is None else logged])[:27000:5]
        for name, values, header in (
            ("tip.csv", frames, "t [s],x [mm],y [mm],z [mm]"),
            ("p.csv", rows, "t [ms],p1 [kPa],p2 [kPa],p3 [kPa]"),
        ):
            np.savetxt(tmp_path / name, values, "%.3f", ",", header=header)
        said = []
        choices |= {"pressure_log": tmp_path / "p.csv", "report": said.append}
        return import_log(tmp_path / "tip.csv", **choices), " ".join(said)

    return read


@pytest.mark.parametrize(("offset", "drift"), [(1.7e9 + 0.123, 0), (-7.777, 3e-3)])
def test_offset_and_drift_are_found_and_the_dynamics_are_left_in(read, offset, drift):
    log, said = read(steps(1), offset, drift)
    words = said.split()
    assert float(words[words.index("--offset") + 1]) == pytest.approx(offset, abs=0.01)
    assert float(words[words.index("--drift") + 1]) == pytest.approx(drift * 1e6, abs=100)
    assert log.times[-1] == pytest.approx(50, abs=0.05)
    true = steps(1)[2000::8][: len(log.times)] * 1e3
    assert (np.abs(log.pressures - true).max(1) < 1).mean() > 0.98


def test_a_repeating_program_is_refused_until_the_offset_is_given(read):
    with pytest.raises(InputError, match=r"the motion repeats.*Give --offset"):
        read(steps(1, period=13.04), 3)
    with pytest.raises(InputError, match="Check --offset"):
        read(steps(1, period=13.04), 3, offset=300)
    log, _ = read(steps(1, period=13.04), 3, offset=3)
    np.testing.assert_allclose(log.pressures[0], steps(1)[2000] * 1e3, atol=1)


def test_the_log_of_another_run_is_refused(read):
    with pytest.raises(InputError, match="Are the files of one run"):
        read(steps(1), 3, logged=steps(2))


def test_a_real_log_cut_in_two_comes_together_again(data, tmp_path):
    header, *rows = (data / "stiff-flop/train.csv").read_text().splitlines()
    (tmp_path / "tip.csv").write_text("\n".join([header, *rows[100:], ""]))
    whole = read_log(data / "stiff-flop/train.csv")
    shifted = np.column_stack([whole.times + 500, whole.pressures])
    np.savetxt(tmp_path / "p.txt", shifted, header="time[s] p1[Pa] p2[Pa] p3[Pa]")
    log = import_log(tmp_path / "tip.csv", pressure_log=tmp_path / "p.txt")
    errors = [np.abs(log.pressures[:600] - whole.pressures[row:][:600]).mean() for row in (99, 100)]
    assert errors[1] < errors[0] / 4  # within a quarter of a row
