"""Reports, glTF and the viewer, on one run."""

import io
import json
import re
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pygltflib
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.transform import Rotation

import continuum
import controllers
from experiments.scene.live import LogTail
from experiments.scene.puppet import Puppet
from experiments.scene.replay import trail
from experiments.scene.viewer import Viewer

ARM = continuum.load_arm(continuum.example_file("actuator"))
VALIDATE = """require('gltf-validator').validateBytes(new Uint8Array(require('fs').readFileSync(0)))
    .then(report => console.log(JSON.stringify(report.issues)))"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path, folder = controllers.named_path(ARM, period=2, laps=1), tmp_path_factory.mktemp("run")
    return controllers.track(ARM, path, "sim", folder, controller="open-loop")


def test_a_report_scores_runs_as_they_were_and_names_one_cut_short(run, softarm):
    shutil.copytree(run.folder, "<i>$cut$")
    lines = (run.folder / "log.csv").read_text().splitlines(keepends=True)
    Path("<i>$cut$/log.csv").write_text("".join(lines[:800]) + lines[800][:40])
    result = softarm("report", run.folder, "<i>$cut$", "-o", "out", "--json")
    whole, cut = json.loads(result.out)["runs"]
    assert whole["true_rms_mm"] == pytest.approx(run.true_rms * 1e3)
    assert (whole["completed"], cut["completed"]) == (1, pytest.approx(0.5, abs=0.02))
    page = Path("out/report.html").read_text()
    assert "<i>" not in page and page.count("stopped before") == 1
    assert all(source.startswith("data:") for source in re.findall('src="(.{5})', page))
    assert Path("out/comparison.pdf").read_bytes().startswith(b"%PDF")
    with Image.open("out/animation.gif") as animation:
        assert animation.n_frames == 41
    assert softarm("report", run.folder, "-o", "out").status == 2
    assert "softarm track" in softarm("report", "out").err


@pytest.mark.parametrize("name", ["run.glb", "run.gltf"])
def test_the_khronos_validator_finds_nothing(run, softarm, browser_tools, name):
    assert softarm("export", run.folder, "-o", name, "--rate", 5).status == 0
    tools, content = Path(__file__).parents[2] / ".tools", Path(name).read_bytes()
    found = subprocess.run(["node", "-e", VALIDATE], input=content, cwd=tools, capture_output=True)
    assert json.loads(found.stdout)["messages"] == []


def test_the_skin_ends_at_the_logged_tip_and_hangs_down(run, softarm):
    softarm("export", run.folder, "-o", "run.glb", "--rate", 5)
    file, frame = pygltflib.GLTF2.load("run.glb"), 40

    def read(index):
        accessor = file.accessors[index]
        view, kind = file.bufferViews[accessor.bufferView], {5126: "<f4", 5123: "<u2"}
        data = file.binary_blob()[view.byteOffset :][: view.byteLength]
        return np.frombuffer(data, kind[accessor.componentType]).reshape(accessor.count, -1)

    (animation,), (skin,) = file.animations, file.skins
    for channel in animation.channels:
        values = read(animation.samplers[channel.sampler].output)
        setattr(file.nodes[channel.target.node], channel.target.path, values[frame])
    pose = np.eye(4)
    for joint in skin.joints:
        own = np.eye(4)
        own[:3, :3] = Rotation.from_quat(np.array(file.nodes[joint].rotation)).as_matrix()
        own[:3, 3] = file.nodes[joint].translation
        pose = pose @ own
    mesh = file.meshes[0].primitives[0].attributes
    last = read(mesh.POSITION)[read(mesh.JOINTS_0)[:, 0] == len(skin.joints) - 1].mean(0)
    end = pose @ read(skin.inverseBindMatrices)[-1].reshape(4, 4).T @ [*last, 1]
    np.testing.assert_allclose(end[:3], run.log.markers["true"][20 * frame], atol=1e-6)
    assert Rotation.from_quat(file.nodes[0].rotation).apply(end[:3])[1] < -0.07


def test_a_tip_in_another_frame_is_not_drawn_without_a_warning():
    with pytest.warns(continuum.SoftarmWarning, match="drawn short"):
        Puppet(ARM, "pcc").pose(np.zeros(3), np.array([0.3, 0, 0]))


def test_a_trail_skips_what_is_too_short_to_see_and_keeps_its_gaps():
    x = np.r_[np.zeros(500), np.linspace(0, 0.95, 500), np.nan, np.linspace(2, 2.5, 500)]
    start, end = trail(np.outer(x, [1, 0, 0]), 0.1)[:, :, 0].T
    assert len(start) <= 17
    assert (end - start).max() < 0.103
    assert (end - start).sum() == pytest.approx(1.45)
    assert trail(np.full((9, 3), np.nan), 0.1).shape == (0, 2, 3)


@pytest.fixture(scope="module")
def browser(browser_tools):
    quiet = ["--disable-background-networking", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def show(browser):
    """Serves a viewer, and gives its page."""
    ending, page, threads = (
        threading.Event(),
        browser.new_page(viewport={"width": 900, "height": 500}),
        [],
    )
    expect.set_options(timeout=60_000)

    def serve(viewer):
        while not ending.wait(0.1):
            viewer.tick()
        viewer.close()

    def start(log=None, tail=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        viewer = Viewer(Puppet(ARM), port, log, tail)
        threads.append(threading.Thread(target=serve, args=[viewer]))
        threads[0].start()
        page.goto(viewer.url)
        return page

    yield start
    page.close()
    ending.set()
    threads[0].join()


def said(page, pattern):
    """The tip in the status [mm], once that matches."""
    expect(page.locator("textarea").first).to_have_value(re.compile(pattern))
    return np.array(
        re.findall(r"-?\d+\.\d", page.locator("textarea").first.input_value())[-3:], float
    )


def pixels(page):
    """Of the arm, and of the target's x arrow, each as rows of x and y."""
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    red, green, blue = np.transpose(picture).astype(int)[:, :500]
    arm = (blue > red + 25) & (green > red + 10) & (red > 40)
    return np.argwhere(arm), np.argwhere((red > 220) & (green < 70) & (blue > 70))


def tries(page):
    """Drawing in software on a busy machine takes no fixed time."""
    for _ in range(120):
        yield
        page.wait_for_timeout(500)
    pytest.fail("the page never showed it")


def type_until(page, values, status):
    """A frame that was still on its way undoes the typing, so it may need repeating."""
    for _ in tries(page):
        if page.locator("textarea").first.input_value().startswith(status):
            return
        for index, value in values.items():
            page.locator("input[inputmode]:visible").nth(index).fill(value)


def test_in_chromium_the_arm_follows_a_replay_a_slider_and_a_dragged_target(run, show):
    page = show(log=run.log)
    said(page, r"replay, at [1-7]\.")  # it plays by itself
    page.get_by_role("checkbox").first.uncheck()
    x, y, z = run.log.markers["true"][800] * 1e3
    type_until(page, {0: "8"}, f"replay, at 8.0 s\ntip at {x:.1f}, {y:.1f}, {z:.1f}")

    tip = np.asarray(continuum.model(ARM).tip([60e3, 30e3, 30e3])) * 1e3
    at_rest = f"at rest\ntip at {tip[0]:.1f}, 0.0, {tip[2]:.1f}"
    type_until(page, {4: "60", 5: "30", 6: "30"}, at_rest)
    before = None
    for _ in tries(page):
        earlier, (before, arrow) = before, pixels(page)
        if len(arrow) and np.array_equal(earlier, before):
            break

    grip = arrow[arrow[:, 0].argsort()[len(arrow) // 12]].astype(float)
    page.mouse.move(*grip)
    page.mouse.down()
    page.mouse.move(*(grip + np.array([-20, 20])), steps=2)
    page.mouse.up()
    for _ in tries(page):
        dragged = said(page, "target reached")
        if dragged[0] > tip[0] + 2 and pixels(page)[0][:, 0].mean() < before[:, 0].mean() - 2:
            break
    np.testing.assert_allclose(dragged[1:], tip[1:], atol=0.11)


def test_in_chromium_a_growing_log_is_followed(run, show, tmp_path):
    text = (run.folder / "log.csv").read_text().splitlines(keepends=True)
    (tmp_path / "log.csv").write_text(text[0])
    page = show(tail=LogTail(tmp_path))
    for count in (500, 850):
        (tmp_path / "log.csv").write_text("".join(text[: count + 1]) + text[count + 1][:30])
        tip = said(page, f"live, at {count / 100:.1f} s")
        np.testing.assert_allclose(tip, run.log.markers["true"][count - 1] * 1e3, atol=0.06)
