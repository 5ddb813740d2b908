"""Writing a run's name, description, tags and params to MLflow, keeping the user's edits."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from rlpipe.tracking.mlflow.store import entities

NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
# Digests of the labels as they were last written. The UI hides tags that begin with `mlflow.`.
WRITTEN = "mlflow.rlpipe.written"
LONGEST_VALUE, LONGEST_DESCRIPTION = 5000, 8000


def safe_key(key: str) -> str:
    """Replace the characters and path segments that MLflow refuses in a key."""
    parts = re.sub(r"[^\w\-./ ]", "_", key)[:240].split("/")
    return "/".join(part if part.strip(".") and part[:2] != ".." else f"_{part}" for part in parts)


def user_tags(tags: dict[str, str]) -> dict[str, str]:
    """The user's tags, with the prefix `user.` on keys that MLflow or rlpipe reserves."""
    own = re.compile(
        r"(mlflow|rlpipe|now|version|init_from|incidents)\.|(exp_dir|restarts|host|devices|"
        r"incidents|best|best_trial)$"
    )
    return {
        safe_key(f"user.{key}" if own.match(key) else key): value[:LONGEST_VALUE]
        for key, value in tags.items()
    }


def log_params(client: Any, run: Any, values: dict[str, Any]) -> None:
    """Log new params. A changed value goes into the tag `now.KEY`, as params are immutable."""
    # Keys of the robot's mappings are patterns, with any characters in them.
    texts = {
        re.sub(r"[^\w\-.]", "_", key)[:240]: str(value)[:LONGEST_VALUE]
        for key, value in values.items()
    }
    logged = run.data.params
    if new := [entities.Param(key, text) for key, text in texts.items() if key not in logged]:
        client.log_batch(run.info.run_id, params=new)
    changed = {
        f"now.{key}": text
        for key, text in texts.items()
        if logged.get(key, text) != text or f"now.{key}" in run.data.tags
    }
    set_tags(client, run, changed)


def set_tags(client: Any, run: Any, tags: dict[str, str]) -> None:
    """Write the tags whose values differ from the run's."""
    present = run.data.tags
    if changed := [entities.RunTag(k, text) for k, text in tags.items() if present.get(k) != text]:
        client.log_batch(run.info.run_id, tags=changed)


def set_labels(client: Any, run: Any, labels: dict[str, str], default_names: set[str]) -> None:
    """Write the tags that users may edit in MLflow, except those they have edited or deleted.

    A tag counts as edited if it differs from its digest in the tag `WRITTEN`. A run without that
    tag is renamed only if rlpipe chose its name, as it did any of `default_names`.
    """
    present = run.data.tags | {NAME: run.info.run_name}
    try:
        written = dict(json.loads(present[WRITTEN]))
    except (KeyError, TypeError, ValueError):
        ours = _is_default_name(run, default_names | {labels[NAME]})
        written = {_digest(NAME): _digest(present[NAME] if ours else labels[NAME])}
    tags, record = {}, {}
    for key, text in labels.items():
        before = written.get(_digest(key))
        untouched = before == (_digest(present[key]) if key in present else None)
        if untouched or present.get(key) == text:
            tags[key], before = text, _digest(text)
        if before:
            record[_digest(key)] = before
    for key, text in present.items():  # labels that the run no longer has
        if key not in labels and written.get(_digest(key)) == _digest(text):
            client.delete_tag(run.info.run_id, key)
    set_tags(client, run, tags | {WRITTEN: json.dumps(dict(list(record.items())[:300]))})


def _is_default_name(run: Any, names: set[str]) -> bool:
    """Whether the run's name is in `names`, or is its folder's name or a `key=value` label."""
    name = run.info.run_name
    settings = {f"{key}={value}" for key, value in run.data.params.items()}
    is_label = all(word in settings for word in re.split(r" (?=[\w.]+=)", name))
    return is_label or name in {*names, Path(run.data.tags.get("exp_dir", "")).name}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
