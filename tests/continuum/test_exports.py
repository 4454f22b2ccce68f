"""Each layout is written here from its description, or is a tracker's own file."""

import re

import c3d
import numpy as np
import openpyxl
import pytest
import scipy.io
from scipy.spatial.transform import Rotation

from continuum import InputError, SoftarmWarning, import_log, read_log

LOST = [np.nan] * 3
TIP = [[10, 20, 30], LOST, [12, 22, 35]]  # [mm]
MOTIVE = """Format Version,1.23,Take Name,t,Take Notes,,Rotation Type,Quaternion,Length Units,Meters

,Type,{}Rigid Body,{}Rigid Body Marker,Marker,Marker,Marker
,Name,{}Arm,{}Arm:Marker1
,ID,1,1,1,1,1,1,1,1,2,2,2,3,3,3
,,Rotation,Rotation,Rotation,Rotation,Position,Position,Position,Mean Marker Error,{}Position
Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,,X,Y,Z,X,Y,Z
0,0,0.6,0,0,0.8,0.01,0.02,0.03,0.0001,5,6,7,0.01,0.02,0.03
1,0.01,,,,,,,,,5,6,7,,,
2,0.02,-0.6,0,0,-0.8,0.012,0.022,0.035,0.0001,5,6,7,0.012,0.022,0.035
""".format(
    "Rigid Body," * 7, "Rigid Body Marker," * 2, "Arm," * 7, "Arm:Marker1," * 5, "Position," * 5
)
VICON = """Devices
200
,,Valves - Pressure,,Load cell
Frame,Sub Frame,A,B,Fz
,,bar,bar,N
1,0,0.1,0,3
1,1,0.15,0,3
2,0,0.2,0.1,3
2,1,0.25,0.1,3
3,0,0.3,0.2,3
3,1,0.35,0.2,3

Trajectories
100
,,arm:tip2,,,arm:tip,,,
Frame,Sub Frame,X,Y,Z,X,Y,Z
,,mm,mm,mm,mm,mm,mm
1,0,1,2,3,10,20,30
2,0,1,2,3
3,0,1,2,4,12,22,35

"""
VICON_OBJECTS = """Objects
100
,,Global Angle arm:arm,,,,,
Frame,Sub Frame,RX,RY,RZ,TX,TY,TZ
,,rad,rad,rad,mm,mm,mm
1,0,1.2870022,0,0,10,20,30
2,0,,,,,,
3,0,1.2870022,0,0,12,22,35
"""
QUALISYS = "FREQUENCY\t100\nMARKER_NAMES\tbase\ttip\n" + (
    "1 2 3 10 20 30\n1 2 3 0.000 0.000 0.000\n1 2 3 12 22 35\n".replace(" ", "\t")
)
TURNED = "73.7 0 0 0.2 1 0 0 0 0.28 0.96 0 -0.96 0.28"  # about x; the matrix column by column
QUALISYS_BODIES = "FREQUENCY\t100\nBODY_NAMES\tbase\ttip\n\n" + "".join(
    f"{i + 1} {i / 100} 1 2 3 {TURNED}  {tip}\n".replace(" ", "\t")
    for i, tip in enumerate([f"10 20 30 {TURNED}", "0 " * 15 + "0", f"12 22 35 {TURNED}"])
)
TOOL = "Frame,Time [sec],Face,State,Q0,Qx,Qy,Qz,Tx,Ty,Tz,Error,Markers,State,Tx,Ty,Tz"
NDI = f"Tools,Port 0x01: Base  s/n:3A,{TOOL},Port 0x02: Probe  s/n:3B,{TOOL}\n" + "".join(
    f"2,Port 0x01: Base  s/n:3A,{i},1700000000.0{i},1,OK,1,0,0,0,1,2,3,0.1,{markers},"
    f"Port 0x02: Probe  s/n:3B,{i},1700000000.0{i},1,{tip},0.1,1,OK,7,8,9\n"
    for i, markers, tip in [
        (0, "1,OK,4,5,6", "OK,0.8,0.6,0,0,10,20,30"),
        (1, "1,OK,4,5,6", "Too Few Markers" + ",-3.697314E28" * 7),
        (2, "0", "OK,0.8,0.6,0,0,12,22,35"),
    ]
)
ROWS = "0,0.1,10,20,30\n10,0.2,0,0,0\n20,0.3,12,22,35\n"
LOOSE = "t_ms,Pressure 1 (bar),TipX [mm],TipY [mm],TipZ [mm]\n" + ROWS
NUMBERED = {"time": "1", "time_unit": "ms", "pressures": "2", "pressure_unit": "bar"}
NUMBERED |= {"tip": "3-5", "length_unit": "mm"}
DATED = "stamp,x_mm,y_mm,z_mm,note\n" + "".join(
    f"2024-05-01 12:00:00.0{i},{tip},a note\n"
    for i, tip in enumerate(["10,20,30", "-9999,-9999,-9999", "12,22,35"])
)
LAYOUTS = {
    "motive body": (MOTIVE, {"tip": "Arm"}),
    "motive marker": (MOTIVE, {"tip": "marker1"}),
    "motive from a spreadsheet": (re.sub(r"\.", ",", MOTIVE.replace(",", ";")), {"tip": "Arm"}),
    "vicon": (VICON, {"tip": "tip"}),
    "vicon body": (VICON_OBJECTS, {"rotations": "helical"}),
    "qualisys": (QUALISYS, {"tip": "tip"}),
    "qualisys body": (QUALISYS_BODIES, {"tip": "tip"}),
    "ndi body": (NDI, {"tip": "probe"}),
    "loose": (LOOSE, {}),
    "loose with a title": ("Run 3\nRate,100\n\n" + LOOSE, {}),
    "loose with a units row": ("t,p1,x,y,z\nms,bar,mm,mm,mm\n" + ROWS, {}),
    "loose without headings": (ROWS, NUMBERED),
    "loose with spaces": ("% t p x y z\n" + ROWS.replace(",", "  "), NUMBERED | {"tip": "x,y,z"}),
    "loose with dates": (DATED, {"time": "stamp"}),
    "loose with its own code": (LOOSE.replace("0,0,0", "1,2,-77"), {"lost": -77}),
    "loose log": ("time [ms],p1 [bar],x [mm],y [mm],z [mm]\n" + ROWS, {}),
}
REFUSED = [
    (VICON, {}, "which is the tip? Give --tip NAME"),
    (VICON, {"tip": "arm"}, "could be any of 'arm:tip2', 'arm:tip'"),
    (VICON, {"tip": "knee"}, "Markers and bodies: 'arm:tip2', 'arm:tip'"),
    (VICON, {"tip": "tip", "pressures": "Fz"}, "'N' is not known"),
    (VICON, {"tip": "tip", "base": "tip2", "base_frame": True}, "with an orientation"),
    (ROWS, {"tip": "3-5"}, "Give --time COLUMN, or --rate HZ"),
    (ROWS, {"tip": "3-5", "time": "1"}, "--length-unit mm --time-unit s"),
    (ROWS, NUMBERED | {"tip": "4-6"}, "columns run from 1 to 5"),
    (LOOSE.replace("22", "2x"), {}, "line 4, column 'TipY': '2x' is not a number"),
    (LOOSE.replace("\n20,", "\n5,"), {}, "line 4: time runs backward"),
    (LOOSE.replace("Pressure 1", "p2"), {}, "skip or repeat a number"),
    (LOOSE.replace(",0.", ",1.0"), {}, "they look absolute"),
    ("time [s],p1 [kPa]\n0,0\n1,5\n", {}, "needs position columns"),
    ("A letter,\nwith no numbers.\n", {}, "no rows of numbers"),
    (b"\2\x50\0\0", {}, "cannot be read as C3D"),
    (b"PK\3\4\0", {}, "cannot be read as an Excel workbook"),
    (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", {}, "save(file, '-v7')"),
]


@pytest.fixture
def read(tmp_path):
    def read(text, **choices):
        (tmp_path / "export").write_bytes(text.encode() if isinstance(text, str) else text)
        return import_log(tmp_path / "export", **choices)

    return read


def check(log, pressures=True):
    np.testing.assert_allclose(log.times, [0, 0.01, 0.02], atol=1e-6)
    np.testing.assert_allclose(log.tip * 1e3, TIP, rtol=1e-6)
    if pressures:
        np.testing.assert_allclose(log.pressures[:, 0], [10e3, 20e3, 30e3], rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(read, name):
    text, choices = LAYOUTS[name]
    log = read(text, **choices)
    check(log, pressures=name == "vicon" or (name.startswith("loose") and text is not DATED))
    if name.endswith("body"):
        turn = [0.8, 0.6, 0, 0]
        np.testing.assert_allclose(log.quaternions, [turn, [np.nan] * 4, turn], atol=1e-6)


@pytest.mark.parametrize(("text", "choices", "message"), REFUSED, ids=[m for *_, m in REFUSED])
def test_what_is_unclear_is_asked_for(read, text, choices, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, **choices)


@pytest.mark.parametrize(
    ("file", "tip", "rate", "first"),
    [
        ("motive_1.21.csv", "Rigid Body 1", 120, [60.002, 19.150, 76.611]),
        ("vicon_trajectories.csv", "gauche_ext", 100, [44.1628, -276.862, 675.697]),
        ("qualisys_3d.tsv", "RIGHT_KNEE", 120, [1440.857, 2052.804, 474.694]),
        ("qualisys_soft_arm.c3d", "tip - 1", 100, [131.8282, 100.4794, 67.1200]),
    ],
)
def test_trackers_own_files(data, file, tip, rate, first):
    log = import_log(data / "formats" / file, tip=tip)
    np.testing.assert_allclose(log.tip[0] * 1e3, first, atol=1e-4)
    np.testing.assert_allclose(np.diff(log.times), 1 / rate, atol=1e-5)
    with pytest.raises(InputError, match="softarm convert"):
        read_log(data / "formats" / file, ["times", "tip"])


@pytest.mark.filterwarnings("ignore")
def test_c3d_with_pressures_at_twice_the_rate(tmp_path):
    writer = c3d.Writer(point_rate=100, analog_rate=200)
    for frame, tip in enumerate([[10, 20, 30, 0, 0], [1, 2, 3, -1, 0], [12, 22, 35, 0, 0]]):
        analog = np.array([[10.0, 15.0], [0, 0]]) + 10 * frame
        writer.add_frames([(np.array([tip], float), analog)])
    writer.set_point_labels(["tip"])
    writer.set_analog_labels(["p1", "p2"])
    with (tmp_path / "a.c3d").open("wb") as file:
        writer.write(file)
    check(import_log(tmp_path / "a.c3d", pressure_unit="kPa"))


def test_matlab_variables_on_two_time_vectors(tmp_path):
    run = {"t": [0, 0.01, 0.02], "pos": TIP, "slow": [0, 0.02], "p": [0.1, 0.3], "note": "a"}
    scipy.io.savemat(tmp_path / "a.mat", {"run": run})
    choices = {"time": "run.t", "pressures": "run.p", "pressure_time": "slow", "tip": "pos"}
    units = {"time_unit": "s", "pressure_time_unit": "s", "length_unit": "mm"}
    check(import_log(tmp_path / "a.mat", pressure_unit="bar", **choices, **units))


def test_a_workbook_with_notes_and_a_second_run(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", 3])
    header, *rows = (line.split(",") for line in LOOSE.splitlines())
    for title in ("Run 1", "Run 2"):
        sheet = book.create_sheet(title)
        for row in [header, *([float(cell) or None for cell in row] for row in rows)]:
            sheet.append(row)
        sheet["A2"] = 0
        book.save(tmp_path / f"{title}.xlsx")
    check(import_log(tmp_path / "Run 1.xlsx"))
    check(import_log(tmp_path / "Run 2.xlsx", sheet="run 2"))
    with pytest.raises(InputError, match="'Run 1', 'Run 2'"):
        import_log(tmp_path / "Run 2.xlsx")


@pytest.mark.parametrize(
    ("unit", "values", "choices"),
    [
        ("mbar", [100, 200, 300], {}),
        ("psi", [1.4503774, 2.9007548, 4.3511321], {}),
        ("bar abs", [1.11325, 1.21325, 1.31325], {}),
        ("kPa", [111.325, 121.325, 131.325], {"absolute": True}),
        ("kPa", [105, 115, 125], {"ambient": 95e3}),
        ("V", [0.7, 0.9, 1.1], {"pressure_unit": "50 kPa", "ambient": 25e3}),
    ],
)
def test_pressure_units(read, unit, values, choices):
    rows = re.sub(r"0\.(\d)", lambda match: str(values[int(match[1]) - 1]), ROWS)
    check(read(f"t [ms],p1 [{unit}],x [mm],y [mm],z [mm]\n{rows}", **choices))


def test_a_stated_unit_outranks_the_flag(read):
    with pytest.warns(SoftarmWarning, match="states its lengths in Meters"):
        check(read(MOTIVE, tip="Arm", length_unit="mm"), pressures=False)


def test_base_centroid_and_further_markers(read):
    log = read(VICON, tip="tip", base="tip2", markers=["mid=arm:*"])
    np.testing.assert_allclose(log.tip * 1e3, [[9, 18, 27], LOST, [11, 20, 31]])
    np.testing.assert_allclose(log.markers["mid"], log.tip / 2)


def test_the_base_frame_undoes_a_moving_base(read):
    base = Rotation.from_rotvec([[0.3, -1, 0.5], [2, 0.1, 0.4]])
    bend = Rotation.from_rotvec([0, 0.5, 0])
    poses = [base.apply([1, 2, 30]) + 5, (base * bend).as_quat(), [[5, 5, 5]] * 2, base.as_quat()]
    text = "".join(",".join(map(str, row)) + "\n" for row in np.hstack(poses))
    log = read(
        text, rate=1, tip="1-3,7,4-6", base="8-10,14,11-13", base_frame=True, length_unit="m"
    )
    np.testing.assert_allclose(log.tip, [[1, 2, 30]] * 2)
    np.testing.assert_allclose(log.quaternions, [[np.cos(0.25), 0, np.sin(0.25), 0]] * 2, atol=1e-9)


def test_an_angle_is_enough_and_a_plane_needs_two_columns(read):
    text = "t [s],p [kPa],bend [rad],u [px],v [px]\n0,0,0.5,10,20\n1,9,1,30,40\n"
    log = read(text, angle="bend", needs=["pressures"])
    assert log.tip is None and log.angle.tolist() == [0.5, 1]
    flat = read(text, tip="u,v", length_unit="0.5mm").tip
    np.testing.assert_allclose(flat * 1e3, [[5, 10, 0], [15, 20, 0]])


@pytest.mark.parametrize("stamp", ["tip_time", "tip_arrival"])
def test_a_log_keeps_its_optional_columns_with_or_without_flags(read, tmp_path, stamp):
    header = f"time [s],p1 [kPa],p1_cmd [kPa],x [mm],y [mm],z [mm],{stamp} [s],angle [deg]"
    rows = "".join(f"{t},{t},{2 * t},{t},0,0,{t - 0.5},3,4,5,6,0.5,{t / 4}\n" for t in range(1, 9))
    text = f"{header},mid_x [mm],mid_y [mm],mid_z [mm],analog1 [V],analog2 [V]\n{rows}"
    for log in (read(text), read(text, lost=-1)):
        np.testing.assert_equal(log.columns(), read_log(tmp_path / "export").columns())


def test_a_voltage_that_is_read_as_a_pressure_is_no_bend_sensor(read):
    text = "t [ms],analog1 [V],x [mm],y [mm],z [mm]\n" + ROWS
    log = read(text, pressures="analog1", pressure_unit="100 kPa")
    check(log)
    assert log.analog is None


def test_a_log_may_pass_through_the_origin(read):
    rows = "".join(f"{t},1,{t - 5},0,0\n" for t in range(11))
    assert read(f"time [s],p1 [kPa],x [mm],y [mm],z [mm]\n{rows}").tip[5].tolist() == [0, 0, 0]
