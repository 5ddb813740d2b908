"""Credentials are told from ordinary text, and a config holds references in their place."""

import os
from unittest import mock

import pytest
from support import config_of

from rlpipe.config.compose import compose
from rlpipe.config.overrides import quote
from rlpipe.config.validate import to_yaml, validate
from rlpipe.errors import UserError
from rlpipe.runs.provenance.code import users_code
from rlpipe.system.secrets import masked, reveal

SECRET = "made-up-7f3a9c"


@pytest.fixture(autouse=True)
def environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    "text",
    [
        *("http://me:X@host/a", "postgresql://me:X@host:5432/db", "https://X@host/lab/repo.git"),
        *("https://host/?a=1&access_token=X", "https://host/blob?sig=X", "export HF_TOKEN=X; ls"),
        *("PGPASSWORD='X' psql", "ALL,LAB_KEY=X", "hf auth login --token X", "wandb login X"),
        *("curl -H 'Authorization: Bearer X'", "curl -u me:X host", "  api_key: X"),
        '{"password": "X"}',
    ],
)
def test_a_credential_is_masked_and_the_rest_stays(text):
    assert masked(text.replace("X", SECRET)) == text.replace("X", "***")


def test_a_password_may_be_short_or_hold_any_sign():
    for password in ("a", "p@ss/w:rd#1", "it's", "$ecret"):
        assert masked(f"see http://me:{password}@host/ now") == "see http://me:***@host/ now"


@pytest.mark.parametrize(
    "text",
    [
        *("http://host:5000/?user=a@b.org", "ssh://git@host/x", "sqlite:///a.db?timeout=30"),
        *("export HF_TOKEN=$(cat ~/.token)", "export A_KEY=$B_KEY", "export SSH_KEY=~/.ssh/id"),
        *("export TOKENIZERS_PARALLELISM=false", "TOKEN_FILE=x", "https://oauth2:$TOKEN@host"),
        *("ppo.lrr: no such key. Did you mean ppo.lr?", "http://me:${oc.env:PW}@host"),
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked(text) == text


def test_code_loses_only_its_literal_credentials():
    kept = 'OBS_KEY = "joint_position"\nf(key=key, token=token)\npassword = ask_for_password()\n'
    assert masked(f'{kept}API_KEY = "{SECRET}"\n', code=True) == f'{kept}API_KEY = "***"\n'


def test_variables_stay_references_in_free_text_and_resolve_elsewhere(tmp_path):
    os.environ.update(ANY=SECRET, RATE="0.002", DATA=str(tmp_path))
    term = "_target_:user_terms.constant,weight:${oc.env:RATE},key:${oc.env:ANY}"
    config = config_of(
        *("task=cartpole", "ppo.lr=${oc.env:RATE}", "exp_dir=${oc.env:DATA}/run"),
        *("tracking.uri=http://host/${oc.env:ANY}", "notes=at ${tracking.uri}"),
        "launcher.setup=['use ${oc.decode:${oc.env:ANY}} ${oc.env:UNSET,spare}']",
        *("launcher.sbatch.comment=${oc.env:ANY}", "launcher.account=${oc.env:ANY}"),
        f"+task.rewards.x={{{term},file:${{oc.env:DATA}}}}",
    )
    assert SECRET not in to_yaml(config)
    assert (config.ppo.lr, config.exp_dir) == (0.002, f"{tmp_path}/run")
    assert reveal(config.launcher.setup, "setup") == [f"use {SECRET} spare"]
    assert config.task.rewards["x"].params == {"key": SECRET, "file": str(tmp_path)}

    before = users_code(config.to_dict()).terms["task.rewards.x"]
    os.environ["ANY"] = "another"
    assert users_code(config.to_dict()).terms["task.rewards.x"] != before  # a resume notices
    del os.environ["ANY"], os.environ["RATE"]
    assert compose([], frozen=config).task == config.task
    with pytest.raises(UserError, match=r"task\.rewards\.x needs the environment variable ANY"):
        users_code(config.to_dict())


def test_a_written_secret_lasts_for_one_command_and_a_typed_one_goes_before_a_stored_one():
    uri, line = f"http://me:{SECRET}@host/?any={SECRET}", f"export LAB_TOKEN={SECRET}"
    with mock.patch.dict(os.environ):
        config = config_of(f"tracking.uri={uri}", f"launcher.setup=[{quote(line)}]")
        assert SECRET not in to_yaml(config)
        released = config.to_dict()
        released["tracking"]["uri"] = uri.replace(SECRET, "outdated")
        assert validate(released) == config
        assert reveal([config.tracking.uri, *config.launcher.setup], "any") == [uri, line]
    with pytest.raises(UserError, match=r"launcher\.setup was given with a secret"):
        reveal(config.launcher.setup, "launcher.setup")
