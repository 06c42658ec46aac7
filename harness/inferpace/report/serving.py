"""The server that shows a report's folder on this machine alone."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from inferpace.errors import InputError

_TEXTS = {".txt": "plain", ".md": "plain", ".csv": "csv", ".html": "html", ".js": "javascript"}


class _Handler(SimpleHTTPRequestHandler):
    """Names the charset of a text, for which a browser would otherwise guess a local one."""

    extensions_map = {  # noqa: RUF012
        suffix: f"text/{kind}; charset=utf-8" for suffix, kind in _TEXTS.items()
    }


def server_for(folder: Path, port: int) -> ThreadingHTTPServer:
    """A server of the folder on 127.0.0.1. Port 0 means any free one."""
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=folder))
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error}. Choose another --port.") from None
