"""An incident's report tells what is there, and a failed render is never lost."""

import numpy as np
import pytest
from support import require_gl
from trained_run import copy_of_project

from rlpipe.config.validate import updated
from rlpipe.diagnose.incidents import file_incident, list_incidents, update_evidence
from rlpipe.launch import renderer
from rlpipe.render.clips import save_clip
from rlpipe.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture
def folder(tmp_path):
    return RunFolder(copy_of_project(tmp_path))


def render(folder):
    thread = renderer.Renderer(folder, updated(folder.config(), {"render.backend": "auto"}).video)
    thread.close(finish=True)


def evidence(path):
    return (path / "report.md").read_text().partition("## Evidence")[2]


def test_a_report_lists_the_files_that_are_there(folder):
    ((path, _),) = list_incidents(folder)
    assert "![history](history.png)" in evidence(path) and "`before/`" in evidence(path)
    assert "world" not in evidence(path).replace("world's", "")
    (path / "world.mp4").touch()
    for _ in range(2):
        update_evidence(path)
    assert evidence(path).count("`world.mp4`") == 1
    (path / "report.md").write_text((path / "report.md").read_text() + "\nMy own remark.\n")
    update_evidence(path)
    assert "My own remark." in (path / "report.md").read_text()
    bare = file_incident(folder, "hang", 1, "rollout", "It hung.", [], "doctor")
    assert "Evidence" not in (bare / "report.md").read_text()


def test_an_incident_without_its_record_is_still_listed(folder):
    ((path, whole),) = list_incidents(folder)
    (path / "incident.json").write_text("")
    ((_, facts),) = list_incidents(folder)
    assert (facts["kind"], facts["step"]) == (whole["kind"], whole["step"])


@pytest.mark.slow
def test_a_clip_that_fails_is_told_kept_and_tried_again(folder, capsys):
    require_gl()
    ((path, _),) = list_incidents(folder)
    save_clip(path / "world", folder.config().video, np.zeros((2, 2)), {})
    moved = (folder.model / "robot.json").rename(folder.path / "robot.json")
    render(folder)
    told = capsys.readouterr().err
    assert "world.mp4 was not made" in told and "robot.json" in told and "apt" not in told
    assert "world.unrendered.npz" in evidence(path) and "world.mp4" not in evidence(path)
    moved.rename(folder.model / "robot.json")
    render(folder)
    assert "`world.mp4`" in evidence(path) and not list(path.glob("world*.npz"))


def test_an_exception_in_the_render_thread_is_told(folder, monkeypatch, capsys):
    clips = [
        save_clip(folder.videos / name, folder.config().video, np.zeros((2, 2)), {})
        for name in "ab"
    ]
    monkeypatch.setattr(renderer, "render_clip", lambda *_: 1 / 0)
    render(folder)
    assert capsys.readouterr().err.count("was not made") == 2
    assert "Traceback" in folder.log_file.read_text() and all(clip.exists() for clip in clips)
