"""The schema of a run's labels, and of the trackers that it is copied to."""

from typing import Annotated

from pydantic import Field

from rlpipe.config.terms import Section

Name = Annotated[str, Field(min_length=1, max_length=200)] | None
Notes = Annotated[str, Field(max_length=5000)] | None
Tags = dict[str, str] | list[str]


class Tracking(Section):
    enabled: bool
    uri: str | None
    experiment: Annotated[str, Field(min_length=1)]
