"""Replacing the secrets in a config with references to environment variables.

Only keys that hold free text are affected: the labels, `tracking.uri`, Slurm's options and set-up
lines, and the arguments of users' terms. Numbers, choices and paths are stored as they resolve.
"""

import contextlib
import copy
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlpipe.config.sections.base import Term
from rlpipe.config.sections.launcher import GPU_OPTIONS
from rlpipe.system.secrets import (
    CARRIER,
    REFERENCE,
    is_secret_value,
    masked,
    reference,
    secret_spans,
    with_references,
)

Kind = Literal["label", "uri", "slurm", "argument"]
Path = tuple[Any, ...]  # of keys and indices, from the top of the config
FREE_TEXT: dict[Path, Kind] = {
    **{(key,): "label" for key in ("name", "notes", "tags", "tags_of_top_config")},
    ("tracking", "uri"): "uri",
    **{("launcher", key): "slurm" for key in ("setup", "sbatch", "account")},
}
PARSED_OPTIONS = (*GPU_OPTIONS, "gres", "tres-per-task")  # sbatch options that rlpipe reads itself
PUBLIC_VARIABLES = ("USER", "HOME")  # a run's paths show these anyway
# The values of `tracking.uri` that came from the command and not from a run folder, one per line.
NAMED_URIS = "RLPIPE_NAMED_URIS"

_VARIABLE = re.compile(r"(?<!\\)\$\{ *oc\.env:")
_MARK = re.compile(r"@@(\w+)@@")


def conceal_composed(composed: DictConfig, values: dict[str, Any]) -> dict[str, Any]:
    """`values`, resolved from `composed`, with references in place of variables and secrets."""
    unresolved = OmegaConf.to_container(composed)
    if "oc.env:" in repr(unresolved):
        OmegaConf.register_new_resolver("rlpipe.mark", _mark, replace=True)
        marked = OmegaConf.create(_with_marks(unresolved))
        values = _rewritten(values, lambda path, kind, text: _unresolved(marked, path, kind, text))
    return conceal(values, given_now=True)


def conceal(values: Mapping[str, Any], given_now: bool = False) -> dict[str, Any]:
    """A config's values, with each literal secret replaced by a reference to a variable.

    The secret is put into this process's environment, which workers and Slurm jobs inherit. With
    `given_now` it overwrites that variable, and so takes precedence over a secret from a stored
    config.
    """

    def without_secrets(path: Path, kind: Kind, text: str) -> str:
        if kind == "label":
            return masked(text)
        text = with_references(text)  # the user's own variable is still there at the next start
        spans = secret_spans(text, uri=kind == "uri")
        if not REFERENCE.search(text) and is_secret_value(str(path[-1]), text):
            spans = [(0, len(text))]
        if not spans:
            return text
        secrets = [text[start:end] for start, end in spans]
        # Configs that differ in an argument's secret must differ in its variable's name.
        salt = f"{path}{fingerprint(repr(secrets))}" if kind == "argument" else ""
        prefix = carrier_prefix(_replaced(text, spans, [reference("_")] * len(spans)), salt)
        names = [f"{prefix}{number}" for number in range(len(spans))]
        for name, secret in zip(names, secrets, strict=True):
            if given_now or name not in os.environ:
                os.environ[name] = secret
        return _replaced(text, spans, list(map(reference, names)))

    return _rewritten(values, without_secrets)


def carrier_prefix(text: str, salt: str = "") -> str:
    """The name prefix of the variables that hold this text's secrets. It is unique to the text."""
    around = salt + REFERENCE.sub("\0", text)
    return f"{CARRIER}{hashlib.sha256(around.encode(errors='replace')).hexdigest()[:12].upper()}_"


def fingerprint(secret: str) -> str:
    """16 bits of a digest: enough to notice another value, and too few to identify one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:4]


def note_named_uri(uri: str | None) -> None:
    """Record, for this process and its children, that the user has chosen this `tracking.uri`."""
    if uri and not is_named_uri(uri):
        os.environ[NAMED_URIS] = f"{os.environ.get(NAMED_URIS, '')}{uri}\n"


def is_named_uri(uri: str) -> bool:
    """Whether `note_named_uri` has recorded this URI."""
    return uri in os.environ.get(NAMED_URIS, "").split("\n")


def without_site(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config's values for use outside its run folder, without `tracking.uri` and Slurm's text.

    Those keys are dropped whole, because a config of an earlier release may hold a resolved secret
    there that cannot be told from other text.
    """
    kept = copy.deepcopy(conceal(values))
    kept["tracking"]["uri"], kept["launcher"]["setup"] = None, []
    if "sbatch" in kept["launcher"]:
        kept["launcher"]["sbatch"] = {}
    return kept


def _rewritten(values: Mapping[str, Any], change: Callable[[Path, Kind, str], str]) -> Any:
    """The values with `change` applied to each free text. They are copied only if one changes."""
    texts = [(path, text, change(path, kind, text)) for path, kind, text in _free_texts(values)]
    if changes := [(path, new) for path, old, new in texts if new != old]:
        values = copy.deepcopy(values)
    for (*parents, last), new in changes:
        _at(values, tuple(parents))[last] = new
    return values


def _free_texts(
    value: Any, path: Path = (), kind: Kind | None = None
) -> Iterator[tuple[Path, Kind, str]]:
    """Yield the path, kind and text of each string that may hold a secret."""
    if isinstance(value, str) and kind:
        yield path, kind, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _free_texts(item, (*path, index), kind)
    elif isinstance(value, Mapping):
        target = value.get("_target_")
        is_users = isinstance(target, str) and not re.match(r"rlpipe\.(?!tasks\.)", target)
        settings = _settings_of_term(path) if is_users else ()
        for key, item in value.items():
            if kind == "slurm" and str(key).replace("_", "-") in PARSED_OPTIONS:
                continue
            if key not in settings and isinstance(item, str | list | Mapping):
                inner = "argument" if is_users else FREE_TEXT.get((*path, key), kind)
                yield from _free_texts(item, (*path, key), inner)


def _settings_of_term(path: Path) -> set[str]:
    """The keys of a term that belong to the schema, and are not arguments of its function."""
    fields = [field for term in Term.__subclasses__() for field in term.model_fields.items()]
    names = {field.alias or name for name, field in fields}
    return names if "curriculum" in path else names - {"key"}


def _mark(name: str, default: Any = None) -> Any:
    """An OmegaConf resolver like `oc.env` that returns `@@NAME@@` in place of the value."""
    if name in os.environ and name not in PUBLIC_VARIABLES and re.fullmatch(r"\w+", name):
        return f"@@{name}@@"
    return os.environ.get(name, None if default is None else str(default))


def _with_marks(value: Any) -> Any:
    """The value with the resolver `rlpipe.mark` in place of each `oc.env`."""
    if isinstance(value, dict):
        return {key: _with_marks(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_marks, value))
    return _VARIABLE.sub("${rlpipe.mark:", value) if isinstance(value, str) else value


def _unresolved(marked: DictConfig, path: Path, kind: Kind, text: str) -> str:
    """A resolved text, with a reference for each variable that went into it."""
    if kind == "argument" and _is_public_argument(path, text):
        return text
    with contextlib.suppress(OmegaConfBaseException, LookupError, TypeError):
        referring = str(_at(marked, path))
        # This fails where a variable only chose among values, and so is not in the text.
        if _MARK.sub(lambda found: os.environ[found[1]], referring) == text:
            return _MARK.sub(lambda found: reference(found[1]), referring)
    return text


def _is_public_argument(path: Path, text: str) -> bool:
    """Whether an argument is a short number, a boolean or a file, and so is stored resolved."""
    is_plain = re.fullmatch(r"[-+]?\d{0,7}(\.\d*)?([eE][-+]?\d+)?|[Tt]rue|[Ff]alse", text)
    return not is_secret_value(str(path[-1]), text) and bool(is_plain or os.path.exists(text))


def _replaced(text: str, spans: list[tuple[int, int]], parts: list[str]) -> str:
    for (start, end), part in reversed(list(zip(spans, parts, strict=True))):
        text = text[:start] + part + text[end:]
    return text


def _at(values: Any, path: Path) -> Any:
    for key in path:
        values = values[key]
    return values
