"""The state of a finished run after its worker has refused to extend it. The worker is a stub."""

import pytest
from support import BATCH, TINY, steps
from trained_run import command

from rlpipe.errors import UserError
from rlpipe.launch import dispatch
from rlpipe.launch.supervisor import Supervisor
from rlpipe.runs.files import write_json
from rlpipe.runs.folder import RunFolder

SWEEP = ["-m", *TINY, "seed=0,1", "exp_dir=all"]


@pytest.fixture
def ends(monkeypatch):
    """Each seed's ending, and the step that its worker reaches. Trials run in this process."""
    endings = {}

    def work(supervisor):
        folder, (ending, step) = supervisor.folder, endings[supervisor.config.seed]
        folder.update_status(state="running", step=step)
        if ending == "finished":
            write_json(folder.eval_file, {"step": step, "episodes": 2, "return": 1.0})
        return ending

    def run_trials(folders, _):
        for folder in folders:
            with folder.locked() as lock:
                Supervisor(folder, lock).run()

    monkeypatch.setattr(Supervisor, "_run_with_restarts", work)
    monkeypatch.setattr("rlpipe.launch.supervisor.summarize", lambda _: "")
    monkeypatch.setattr("rlpipe.prepare.resume._require_checkpoint", lambda *_: None)
    monkeypatch.setattr(dispatch, "run_trials", run_trials)
    return endings


def states(place):
    return [RunFolder(file.parent).status()["state"] for file in sorted(place.rglob("status.json"))]


def test_a_sweeps_trial_stays_finished_and_the_command_fails(ends, tmp_path):
    ends |= {0: ("finished", BATCH), 1: ("finished", BATCH)}
    assert command(*SWEEP, steps(1), cwd=tmp_path)[0] == 0
    ends |= {0: ("refused", BATCH), 1: ("finished", 2 * BATCH)}
    assert command(*SWEEP, steps(2), cwd=tmp_path)[0] == 1
    assert states(tmp_path) == ["finished", "finished"]
    assert command(*SWEEP, steps(1), cwd=tmp_path)[0] == 0


@pytest.mark.parametrize(("reached", "state"), [(1, "finished"), (2, "failed")])
def test_a_run_stays_finished_only_if_it_has_trained_no_further(ends, tmp_path, reached, state):
    ends[0] = "finished", BATCH
    assert command(*TINY, steps(1), "exp_dir=run", cwd=tmp_path)[0] == 0
    ends[0] = "refused", reached * BATCH
    assert command(*TINY, steps(3), "exp_dir=run", cwd=tmp_path)[0] == 2
    assert states(tmp_path) == [state]


def test_an_extension_that_is_not_submitted_leaves_the_run_finished(ends, tmp_path, monkeypatch):
    def refuse(_):
        raise UserError("Nothing was submitted.")

    ends |= {0: ("finished", BATCH), 1: ("finished", BATCH)}
    assert command(*SWEEP, steps(1), cwd=tmp_path)[0] == 0
    monkeypatch.setattr(dispatch.sbatch, "require_slurm", lambda _: None)
    monkeypatch.setattr(dispatch.sbatch, "preflight", refuse)
    status, output = command(*SWEEP, steps(2), "launcher=slurm", cwd=tmp_path)
    assert status == 2 and "Nothing was submitted" in output
    assert states(tmp_path) == ["finished", "finished"]
