"""A logging config for MLflow's server that hides errors which its UI causes in normal use."""

import logging

# The page asks for a presigned URL before each preview, and falls back when a folder has none. Its
# assistant's first requests may race with an import of the plug-in for logins, which is not in use.
HARMLESS = ("Presigned download is not supported", "module 'mlflow.server.auth' has no attribute")
LOG_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "filters": {"harmless": {"()": f"{__name__}.WithoutHarmless"}},
    "loggers": {
        name: {"filters": ["harmless"]} for name in ("mlflow.server.handlers", "uvicorn.error")
    },
}


class WithoutHarmless(logging.Filter):
    """Drops the records of `HARMLESS` errors."""

    def filter(self, record: logging.LogRecord) -> bool:
        text = f"{record.getMessage()} {record.exc_info and record.exc_info[1]!r}"
        return not any(sign in text for sign in HARMLESS)
