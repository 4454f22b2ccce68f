import re
from pathlib import Path

import numpy as np
import pytest

from continuum.bounds import Bounds
from continuum.errors import InputError, SoftarmWarning
from continuum.files.disk import write_atomically
from continuum.files.log import Log, read_log, write_log
from continuum.files.sheet import SIZE_LIMIT_MB
from continuum.files.table import read_table

HEADER = "time [s],p1 [kPa],p2 [kPa],x [mm],y [mm],z [mm]\n"
ROWS = "0,0,0,0.1,-0.2,80.25\n0.5,10.5,2,,,\n1,20,4,-6.5,2.25,82.125\n"
LOG = HEADER + ROWS
BARE = "time,p1,p2,x,y,z\n"
TIP = np.array([[0.1, -0.2, 80.25], [np.nan] * 3, [-6.5, 2.25, 82.125]]) / 1e3

SAME = {
    "clean": LOG,
    "windows": "\ufeff" + LOG.replace("\n", "\r\n"),
    "decimal commas": LOG.replace(",", ";").replace(".", ","),
    "unicode text": LOG.replace(",", "\t").encode("utf-16"),
    "tabs": LOG.replace(",", "\t"),
    "capitals": LOG.upper(),
    "round brackets": LOG.replace("[", "(").replace("]", ")"),
    "title": "Run 3, blue arm\n\n" + LOG,
    "code page in the title": ("Prüfung\n" + LOG).encode("cp1252"),
    "units row": BARE + "s,kPa,kPa,mm,mm,mm\n" + ROWS,
    "bracketed units row": BARE + "[s],[kPa],[kPa],(mm),(mm),(mm)\n" + ROWS,
    "units twice": HEADER + "s,kPa,kPa,mm,mm,mm\n" + ROWS,
    "empty rows": LOG.replace("\n", "\n\n,,,,,\n"),
    "comments": HEADER + "# valve open\n#0,1,2,3,4,5\n#####\n" + ROWS,
    "no final newline": LOG.rstrip(),
    "words for missing": LOG.replace(",,,", ",NaN,#N/A,-"),
    "notes": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"two\nlines"\n'),
    "other units": (
        "time [ms],p1 [bar],p2 [Pa],x [cm],y [mm],z [m]\n"
        "0,0,0,0.01,-0.2,0.08025\n500,0.105,2000,,,\n1000,0.2,4000,-0.65,2.25,0.082125\n"
    ),
}
REFUSED = [
    ("", "no header row was found"),
    (HEADER, "no rows under the header"),
    (b"\x89PNG\0\0", "not a text file"),
    (BARE + ROWS, "column 'time' has no unit. Head it like 'time [s]'"),
    (HEADER + "ms,kPa,kPa,mm,mm,mm\n" + ROWS, "line 2: column 'time' is headed 's', with 'ms'"),
    (LOG.replace("p1 [kPa]", "p1 [V]"), "column 'p1': 'V' is not a unit of pressure"),
    (LOG.replace("p2", "p3"), "column 'p2' is missing"),
    (LOG.replace("p2", "p0"), "channels count from p1"),
    (LOG.replace("p2", "p1"), "two columns are named 'p1'"),
    (LOG.replace("time", "t"), "needs a 'time [s]' column. Not understood: t"),
    (LOG.replace("\n1,", "\n0.25,"), "line 4: time runs backward, from 0.5 s to 0.25 s"),
    (LOG.replace("\n0.5,", "\n#DIV/0!,"), "line 3, column 'time': '#DIV/0!' is not a number"),
    (LOG.replace("\n0.5,", "\n#N/A,"), "line 3: the time is missing"),
    (LOG.replace(".", ","), "line 2: 9 cells under 6 headings"),
    (LOG.replace(",,,", ""), "line 3: 3 cells under 6 headings"),
    (LOG.replace("-6.5", "-3.697314E28"), "line 4, column 'x': -3.69731e+28 is too large"),
    (LOG.replace("80.25", "").replace("82.125", ""), "column 'z' is empty"),
    ((HEADER + "0,1;500,0,0,0,80").replace(",", "\t").replace(";", ","), "could group thousands"),
    (HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"oops\n', 1), "line 2: a quote opens"),
]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_log(tmp_path / "log.csv", ["times", "pressures", "tip"])

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME)
def test_logs_as_people_save_them(read, name):
    log = read(SAME[name])
    np.testing.assert_allclose(log.times, [0, 0.5, 1])
    np.testing.assert_allclose(log.pressures, [[0, 0], [10.5e3, 2e3], [20e3, 4e3]])
    np.testing.assert_allclose(log.tip, TIP)


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_named_with_its_file_and_place(read, text, message):
    with pytest.raises(InputError, match=r"log\.csv.*" + re.escape(message)):
        read(text)


def test_a_row_cut_short_by_a_killed_recording_is_left_out(read):
    with pytest.warns(SoftarmWarning, match="line 5: the last row is cut short"):
        np.testing.assert_allclose(read(LOG + "1.5,30,6,-7").tip, TIP)


def test_a_last_number_that_lost_its_decimals_is_pointed_out(read):
    rows = "".join(f"{time},0,0,0,0,80.125\n" for time in range(12))
    with pytest.warns(SoftarmWarning, match="line 13: the last number, '8', may be cut short"):
        assert len(read(HEADER + rows[:-6]).times) == 12


def test_a_log_of_another_arm_is_refused(read):
    with pytest.raises(InputError, match="has 2 pressure channels, but the arm has 3"):
        read(LOG).check_channels(Bounds(np.zeros(3), np.full(3, 1e5)))


def test_pressures_past_the_limit_warn_and_far_past_it_are_refused(read):
    with pytest.warns(SoftarmWarning, match="line 4: p1 is 20 kPa, outside its limits of 0 to 19"):
        read(LOG).check_channels(Bounds(np.zeros(2), np.full(2, 19e3)))
    with pytest.raises(InputError, match="Check the column's unit"):
        read(LOG).check_channels(Bounds(np.zeros(2), np.full(2, 1e3)))


def test_a_missing_pressure_holds_the_last_one(read):
    assert read(LOG.replace("20,4", ",4")).program[:, 0].tolist() == [0, 10.5e3, 10.5e3]


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(SIZE_LIMIT_MB * 2**20 + 1)
    with pytest.raises(InputError, match=f"larger than the limit of {SIZE_LIMIT_MB} MB"):
        read_log(tmp_path / "big.csv")


def test_a_written_log_reads_back(tmp_path):
    random = np.random.default_rng(0).random
    fields = {
        "times": 1.7e9 + np.arange(3) / 60,
        "pressures": random((3, 2)) * 1e5,
        "commands": random((3, 2)) * 1e5,
        "tip": TIP,
        "tip_times": random(3),
        "quaternions": random((3, 4)),
        "angle": random(3),
    }
    write_log(Log(**fields, markers={"Arm:mid 1": TIP / 2}), tmp_path / "log.csv")
    log = read_log(tmp_path / "log.csv")
    for name, values in fields.items():
        np.testing.assert_allclose(
            getattr(log, name),
            values,
            rtol=0,
            atol=1e-3 if name in ("pressures", "commands") else 1e-6,
        )
    np.testing.assert_allclose(log.markers["arm_mid_1"], TIP / 2)


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text(content[:2].decode())
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "log.csv", "old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(tmp_path / "log.csv", "newer")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"log.csv": "old"}


def test_the_separator_is_found_when_one_column_is_wanted(tmp_path):
    (tmp_path / "a.csv").write_text("strain;note\n0,5;1\n1,25;2\n")
    table = read_table(tmp_path / "a.csv", lambda name: "strain" in name, "strain")
    assert table.columns["strain"].values.tolist() == [0.5, 1.25]


@pytest.mark.parametrize("last", ["", "# a comment takes the careful way\n"])
def test_a_long_log_keeps_its_values_gaps_and_lines(read, last):
    rows = "".join(f"{i},1,2,,,\n" if i % 7 else f"{i},1,2,3,4,{i}\n" for i in range(5000))
    log = read(HEADER + rows + last)
    assert log.lines.tolist() == list(range(2, 5002))
    heights = [np.nan if i % 7 else i / 1e3 for i in range(5000)]
    np.testing.assert_allclose(log.tip[:, 2], heights)
