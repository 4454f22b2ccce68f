import json
from pathlib import Path

import numpy as np

import continuum

EXPORT = "Time (s),=HYPERLINK(1) X,=HYPERLINK(1) Y,=HYPERLINK(1) Z,tip X,tip Y,tip Z\n"
EXPORT += "0,1,2,3,4,5,6\n1,1,2,3,4,5,7\n"


def test_the_raw_stiff_flop_file_gives_the_published_logs(softarm, data):
    flags = "--time 1 --pressures 2-4 --base 5-7 --tip 12-18 --ambient start"
    units = "--time-unit s --pressure-unit bar --length-unit mm"
    raw = data / "stiff-flop/NoLoad.mat"
    assert softarm("convert", raw, *f"{flags} {units} -o log.csv".split()).status == 0
    files = ("log.csv", data / "stiff-flop/train.csv", data / "stiff-flop/test.csv")
    made, *parts = (np.loadtxt(file, delimiter=",", skiprows=1) for file in files)
    np.testing.assert_allclose(made[:, :7], np.vstack(parts), atol=5.1e-4)
    assert (made[1:, 7:] * made[:-1, 7:]).sum(1).min() > 0


def test_convert_lists_asks_and_keeps_its_inputs(softarm):
    Path("take.csv").write_text(EXPORT)
    Path("p.csv").write_text("millis,valve\n5000,0\n5200,10\n6000,30\n")
    listing = json.loads(softarm("convert", "take.csv", "--json").out)
    assert listing["points"] == ["=hyperlink(1", "tip"]
    asked = softarm("convert", "take.csv", "-o", "log.csv")
    assert asked.status == 2 and "--length-unit mm" in asked.err and "tip Z: 6 to 7" in asked.err

    flags = "take.csv --length-unit mm --marker hyper --pressure-log p.csv --pressures valve"
    flags += " --pressure-unit kPa --pressure-time-unit ms --offset 5"
    assert softarm("convert", *flags.split(), "-o", "p.csv", "--overwrite").status == 2
    assert softarm("convert", *flags.split(), "-o", "log.csv").status == 0
    assert "=" not in Path("log.csv").read_text()
    assert continuum.read_log("log.csv").pressures.tolist() == [[0], [30e3]]
