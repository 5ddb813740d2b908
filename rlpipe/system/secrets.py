"""Credentials in text: finding them, masking them, and reading them back from the environment.

A config never holds a secret. config/concealment.py replaces each with a reference,
`${oc.env:NAME}`, which `reveal` resolves where the value is used.
"""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from rlpipe.errors import UserError

REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
# The prefix of the variables that pass a literal secret on to a command's child processes.
CARRIER = "RLPIPE_SECRET_"
MASK = "***"

_SECRET_WORDS = ("password", "passwd", "passphrase", "secret", "token", "credential", "credentials")
_SECRET_ENDINGS = ("key", "pass", "pw", "pwd", "auth", "jwt", "pat", "sig", "signature")
_PLACES = ("file", "path", "dir")  # TOKEN_FILE holds the path of a secret, not the secret

_USER_INFO = re.compile(
    r"""(?P<web>https?)?://(?P<user>[^\s:/?#'"]{0,1024})"""
    r"""(?::(?!\d+[/?#'",])(?P<password>\S{0,1024}))?@"""
)
_QUERY = re.compile(r"""[?&](?P<name>[\w.-]+)=(?P<value>[^\s&#'"]+)""")
_VALUE = r"""(?:"(?P<double>[^"\n]{1,4096})"|'(?P<single>[^'\n]{1,4096})'|(?P<bare>%s))"""
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]+)(?=(?P<sign>['"]?\]?[ \t]*[:=][ \t]*|[ \t]+)"""
    + _VALUE % r"""[^\s;'"]{1,4096}"""
    + ")"
)
_LOGIN = re.compile(
    r"""(?:\bBearer|Authorization: \w+|\bwandb login(?: --relogin)?|(?:-u|--user) [\w.@-]+:)"""
    r""" ?(?P<value>[^\s;'"-][^\s;'"]{3,})"""
)
# Placeholders, which are no secrets: a shell's variable or command, a format field, or a mask.
_STAND_IN = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$[({].*|`.*|\{[\w.]*\}|\*+")

_revealed: set[str] = set()  # the variables that `reveal` has resolved in this process


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, option or argument is named like a credential, as HF_TOKEN is."""
    words = re.findall("[a-z]+", name.lower())
    if not words or words[-1] in _PLACES or name == "PWD":
        return False
    named = any(word.endswith(_SECRET_WORDS) for word in words)
    is_key = "".join(words).endswith(("apikey", "accesskey", "privatekey"))
    return named or is_key or (name.isupper() and words[-1] in _SECRET_ENDINGS)


def is_secret_value(name: str, value: str) -> bool:
    """Whether a setting holds a credential, and not a word such as `token="start"`."""
    return is_secret_name(name) and bool(value) and ("passw" in name.lower() or _is_opaque(value))


def secret_spans(text: str, code: bool = False, uri: bool = False) -> list[tuple[int, int]]:
    """The start and end of each credential that is written out in a text, in order.

    In Python `code`, only a string literal is a value. In a server's `uri`, the whole query counts.
    """
    blanked = REFERENCE.sub(lambda found: "\0" * len(found[0]), text)
    found = [*_in_uris(blanked, uri), *_in_assignments(blanked, code)]
    found += [login.span("value") for login in _LOGIN.finditer(blanked)]
    spans, passed = [], 0
    for start, end in sorted(found, key=lambda span: (span[0], -span[1])):
        if end > passed and not _STAND_IN.fullmatch(blanked, start, end):
            written = re.compile("[^\0]+").finditer(blanked, max(start, passed), end)
            spans += [part.span() for part in written]
            passed = end
    return spans


def with_references(text: str) -> str:
    """Replace the values of the user's secret environment variables with references."""
    names = [name for name in os.environ if is_secret_name(name) and not name.startswith(CARRIER)]
    return _referring(text, names)


def masked(text: str, code: bool = False, uri: bool = False) -> str:
    """Mask the credentials in a text. See `secret_spans` for `code` and `uri`."""
    for start, end in reversed(secret_spans(text, code, uri)):
        text = text[:start] + MASK + text[end:]
    used = () if code else _revealed  # code may well compare a term's argument with its values
    text = _referring(text, [name for name in os.environ if name in used or is_secret_name(name)])
    return REFERENCE.sub(lambda found: MASK if found[1].startswith(CARRIER) else found[0], text)


def reference(variable: str) -> str:
    """The text `${oc.env:NAME}`, which a config holds in place of a variable's value."""
    return f"${{oc.env:{variable}}}"


def reveal(value: Any, key: str, remember: bool = True) -> Any:
    """A config key's value, with its references resolved. Raises UserError for an unset variable.

    With `remember`, `masked` hides those values from here on, whatever their variables' names.
    """
    if isinstance(value, dict):
        return {name: reveal(item, key, remember) for name, item in value.items()}
    if isinstance(value, list):
        return [reveal(item, key, remember) for item in value]
    if not isinstance(value, str) or not (names := REFERENCE.findall(value)):
        return value
    for name in (name for name in names if name not in os.environ):
        if name.startswith(CARRIER):
            raise UserError(
                f"{key} was given with a secret, which a run folder does not keep. Give it again, "
                f"or export the secret as {name}."
            )
        raise UserError(f"{key} needs the environment variable {name}. Export it.")
    _revealed.update(names if remember else ())
    return REFERENCE.sub(lambda found: os.environ[found[1]], value)


def _referring(text: str, variables: list[str]) -> str:
    """Replace these variables' values with references, if the values look like tokens."""
    for name in sorted(variables, key=lambda name: (-len(os.environ[name]), name)):
        if (value := os.environ[name]) in text and _is_opaque(value):
            text = text.replace(value, reference(name))
    return text


def _in_uris(text: str, whole_query: bool) -> Iterator[tuple[int, int]]:
    """The spans of passwords, tokens and secret query values in URIs."""
    for found in _USER_INFO.finditer(text):
        if found["password"]:
            yield found.span("password")
        if found["web"] and (not found["password"] or len(found["user"]) >= 16):
            yield found.span("user")  # hosts of git repositories take a token for a user's name
    is_web = whole_query and bool(re.search(r"https?://", text))
    for found in _QUERY.finditer(text):
        if is_web or is_secret_name(found["name"].upper()) or found["name"] == "odbc_connect":
            yield found.span("value")


def _in_assignments(text: str, code: bool) -> Iterator[tuple[int, int]]:
    """The spans of secrets in `TOKEN=x`, `--token x`, `token: x` and `TOKEN = "x"`."""
    for found in _ASSIGNMENT.finditer(text):
        name, sign = found["name"], found["sign"]
        if not is_secret_name(name) or (sign.isspace() and not name.startswith("--")):
            continue
        kind = next(kind for kind in ("double", "single", "bare") if found[kind])
        is_shell = not code and (sign == "=" or sign.isspace())
        is_setting = is_secret_value(name, found[kind]) and not (code and kind == "bare")
        if (is_shell or is_setting) and not _is_path(found[kind]):
            yield found.span(kind)


def _is_opaque(value: str) -> bool:
    """Whether a value looks like a random token, and not like a word, a number or a path."""
    is_plain = re.fullmatch(r"[A-Za-z]{1,11}|[a-z]+(_[a-z]+)+|[\d.]{1,11}", value)
    return len(value) >= 8 and not is_plain and not _is_path(value)


def _is_path(value: str) -> bool:
    """Whether a value is a path. A base64 key may start with `/`, but not with a real folder."""
    top = re.match(r"/[^/\0]+", value)
    return value.startswith(("~/", "./", "$HOME/")) or bool(top and os.path.exists(top[0]))
