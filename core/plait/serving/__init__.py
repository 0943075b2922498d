"""Serves a run over HTTP. FastAPI and uvicorn, the extra `serve`, are imported on first use."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from plait.errors import PlaitError, explain
from plait.serving.limits import Limits

if TYPE_CHECKING:
    from fastapi import FastAPI

    from plait.run import Run

__all__ = ["Limits", "create_app"]


def create_app(
    run: "Run | str | os.PathLike[str]",
    *,
    api_key: str | None = None,
    allowed_hosts: Iterable[str] = (),
    limits: Limits | None = None,
) -> "FastAPI":
    """Return the ASGI application of `plait serve`, for a run or whatever `plait.load` opens.

    `allowed_hosts` are the names, besides localhost, under which a client with no API key may reach
    it on a loopback address. The run must not change while it is served.
    """
    require_libraries()
    from plait.api import load
    from plait.run import Run
    from plait.serving.app import build_app

    if api_key is not None and (not api_key or api_key != api_key.strip()):
        raise PlaitError("the API key is empty, or starts or ends with a space. Choose another.")
    loaded = run if isinstance(run, Run) else load(run)
    return build_app(loaded.components, api_key, allowed_hosts, limits or Limits())


def require_libraries() -> None:
    for library in ("fastapi", "uvicorn"):
        try:
            import_module(library)
        except ImportError as error:
            raise PlaitError(
                f"serving needs the {library} library ({explain(error)}). "
                "Run `pip install 'plait-nlp[serve]'`."
            ) from error
