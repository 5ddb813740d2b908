"""Calls into extras that no other quick test makes. `make test-floors` relies on them."""

from importlib.util import find_spec

import pytest
from support import env_of, free_port, require, search_of

from rlpipe.config.overrides import split_space
from rlpipe.runs.study import Record, Study, StudyTrial


def test_the_key_that_decides_the_score_is_the_most_important(tmp_path):
    require(find_spec("optuna"), "needs the extra search")
    from rlpipe.search.optimizer import importances

    space = split_space(["x=interval(0,1)", "y=interval(0,1)"])[1]
    study = Study(tmp_path, Record(search=search_of(), space=space, reference={}, values={}))
    trials = []
    for number in range(20):
        params = {"x": number / 20, "y": number * 7 % 20 / 20}
        outcome = {"state": "finished", "value": params["x"]}
        status = {"trial": {"params": params}, "outcome": outcome}
        trials.append(StudyTrial(number, {0: (study.folder(number), status)}, seeds=1))
    shares = importances(study, trials)
    assert shares["x"] > 2 * shares["y"]


@pytest.mark.slow
def test_the_browser_viewer_draws_a_frame(monkeypatch):
    require(find_spec("viser"), "needs the extra viewer")
    import viser

    from rlpipe.evaluate.episodes import Player
    from rlpipe.evaluate.steering import make_live
    from rlpipe.render.browser import show_in_browser

    env, servers, serve = env_of("task=walking", worlds=1), [], viser.ViserServer
    live = make_live(Player(env, None, "native"), env, None)
    play = type(live).play
    monkeypatch.setattr(type(live), "play", lambda *given: [next(play(*given))])

    def noted(**options):
        servers.append(serve(**options))
        return servers[0]

    monkeypatch.setattr(viser, "ViserServer", noted)
    try:
        show_in_browser(live, free_port(), "a title")
        assert servers[0].initial_camera.look_at[2] == 0.8 * live.scene.robots[0].info.height
    finally:
        servers[0].stop()
