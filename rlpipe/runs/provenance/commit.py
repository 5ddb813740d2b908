"""Committing a start: its config and model replace the run's, once they are known to work."""

from rlpipe.config.changes import differences
from rlpipe.config.schema import Config
from rlpipe.config.validate import to_yaml
from rlpipe.runs.files import read_record, set_aside, write_json, write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import drop_rows_after, dropped_file
from rlpipe.runs.provenance import versions
from rlpipe.runs.provenance.starts import Start, last_begun
from rlpipe.scene import store


def commit_start(
    folder: RunFolder, start: Start, config: Config, devices: list[str], step: int
) -> None:
    """Store the start's config, model and versions, before training continues from `step`."""
    about = versions.describe(devices)
    if earlier := read_record(folder.provenance_file, versions=dict):
        for name, version in earlier["versions"].items():
            if about["versions"].get(name) != version:
                folder.say(
                    f"Warning: {name} was {version} and is now {about['versions'].get(name)}. "
                    "The run goes on, but maybe not bit for bit as it would have."
                )
        if not last_begun(folder):  # no start record has the earlier start's commit
            write_json(start.path / "earlier-about.json", earlier)
    elif folder.provenance_file.exists():
        folder.say(
            f"about.json is damaged. It is kept as {set_aside(folder.provenance_file).name}."
        )
    write_json(folder.provenance_file, about)
    if folder.next_model.exists():
        if folder.model.exists():
            folder.say(f"The model so far is kept as {set_aside(folder.model, 'replaced').name}.")
        folder.next_model.rename(folder.model)
    if differences(folder.config(), config):
        write_text(folder.config_file, to_yaml(config))
    start.begin(step, about | {"model": store.digest(folder.model)})
    if damaged := drop_rows_after(folder.metrics_file, step):
        side = dropped_file(folder.metrics_file).name
        folder.say(f"Moved {damaged} damaged line(s) of metrics.jsonl to {side}.")
    folder.update_status(step=step)
