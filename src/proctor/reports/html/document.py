"""The HTML document: its style, its scripts, the policy that allows only those, and any data that it carries."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from proctor.core.text import printable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("dom", "address", "data", "place", "controls", "marks", "diff", "blocks"),
    *("chart", "scores", "grid", "differences", "failures", "overview"),
    *("trials", "transcript", "grades", "trial", "keys", "frame", "main"),
)


def encode(part: object) -> str:
    """JSON in which no text can close the element that holds it."""
    return json.dumps(part, separators=(",", ":")).replace("<", "\\u003c")


def document(title: str, parts: Iterable[tuple[str, str]], *, served: bool, gist: Iterable[str] = ()) -> Iterator[str]:
    """`parts` are names with encoded data. `gist` is what a reader without JavaScript gets."""
    style = (_ASSETS / "page.css").read_text("utf-8")
    script = '"use strict";\n' + "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    reach = "'self'" if served else "'none'"
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; connect-src {reach}"
    )
    paragraphs = "".join(f"<p>{escape(printable(text))}</p>" for text in (*gist, "The full report needs JavaScript."))
    yield (
        f'<!doctype html>\n<html lang="en"{" data-served" * served}>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">\n'
        f"<title>{escape(printable(title))} - Proctor</title>\n<style>{style}</style>\n"
        f'<body>\n<noscript>{paragraphs}</noscript>\n<div id="page"></div>\n'
    )
    for name, data in parts:
        yield f'<script type="application/json" id="part-{name}">{data}</script>\n'
    yield f"<script>{script}</script>\n</body>\n</html>\n"


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
