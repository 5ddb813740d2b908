"""Making the pictures in an incident's report show in MLflow's artifact viewer."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlencode


def report_for_mlflow(run: Path, name: str, run_id: str, store_uri: str) -> str:
    """The text of the Markdown file `name` in a run's folder, with its pictures' artifact URLs.

    That viewer shows an image only from an http(s) URL: it drops a data URL, and prints a relative
    one as text. A scheme without `//` satisfies it, and a browser still resolves such a URL
    against the page, so it holds under any host and port.
    """
    scheme = "https" if store_uri.startswith("https:") else "http"

    def as_artifact(image: re.Match[str]) -> str:
        path = PurePosixPath(name).parent / unquote(image[2])
        return (
            f"![{image[1]}]({scheme}:get-artifact?{urlencode({'path': path, 'run_uuid': run_id})})"
        )

    text = (run / name).read_text(encoding="utf-8", errors="replace")
    return re.sub(r"^!\[(.*)\]\(([^:/()]+)\)$", as_artifact, text, flags=re.MULTILINE)
