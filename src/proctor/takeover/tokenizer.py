"""The student's own chat template and tokenizer, applied as transformers and vLLM apply them."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from proctor.core.errors import BadInput
from proctor.core.extras import needs_extra
from proctor.core.userfiles import read_json, read_text
from proctor.core.variant import Model
from proctor.takeover.view import View, with_parsed_arguments

_VOCABULARY, _CONFIG, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_MAX_VOCABULARY_BYTES = 256 << 20
_NEEDS_EXTRA = needs_extra("a tokenizer", "train")


class TemplateRefusal(BadInput):
    """The chat template cannot render this conversation."""


class Tokenizer:
    def __init__(self, source: str, template_file: Path | None = None) -> None:
        files = _files(source) | ({_TEMPLATE: template_file} if template_file else {})
        config = read_json(files[_CONFIG])
        if not isinstance(config, dict):
            raise BadInput(f"{files[_CONFIG]}: must hold a JSON object. Copy it from the model again.")
        where = files.get(_TEMPLATE, files[_CONFIG])
        sources = _sources(read_text(where) if _TEMPLATE in files else config.get("chat_template"))
        self._templates = _compiled(sources, where)
        self._special = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self.is_dated = any("strftime_now" in source for source in sources.values())
        """Whether a conversation may be rendered differently on another day."""
        self._vocabulary = _vocabulary(files[_VOCABULARY])
        self.hashes = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}

    @classmethod
    @asynccontextmanager
    async def open(cls, source: str) -> AsyncIterator["Tokenizer"]:
        """Load the tokenizer in a thread, so that it does not block other trials while their clocks run."""
        yield await asyncio.to_thread(cls, source)

    def render(self, view: View, switches: Mapping[str, Any], *, generation_prompt: bool = True) -> str:
        template = self._templates.get("tool_use" if view["tools"] else "default") or self._templates["default"]
        conversation = {
            "messages": list(map(with_parsed_arguments, view["messages"])),
            "tools": view["tools"] or None,
            "documents": None,
            "add_generation_prompt": generation_prompt,
        }
        try:
            return template.render({**self._special, **switches, **conversation})
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise TemplateRefusal(f"the chat template cannot render the conversation: {error}") from None

    def encode(self, text: str) -> list[int]:
        return list(map(int, self._vocabulary.encode(text, add_special_tokens=False).ids))

    def prefix(self, view: View, switches: Mapping[str, Any]) -> list[int]:
        return self.encode(self.render(view, switches))


@cache
def _from_hub(source: str) -> dict[str, Path]:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise BadInput(_NEEDS_EXTRA) from None
    files = {}
    for name in (_CONFIG, _VOCABULARY, _TEMPLATE):
        try:
            files[name] = Path(hf_hub_download(source, name))
        except Exception as error:
            # Older models keep their template in the configuration.
            if name != _TEMPLATE:
                raise BadInput(
                    f"the tokenizer {source!r} is not a folder, and the Hugging Face Hub did not return its {name} "
                    f"({type(error).__name__}). Check the id and HF_TOKEN, or name a folder."
                ) from None
    return files


def switches_for(model: Model | None) -> dict[str, Any]:
    """Return the chat template's variables, as a server sets them for this model."""
    given = model.extra.get("chat_template_kwargs") if model else None
    return {"enable_thinking": not model or model.thinking != "off", **(given if isinstance(given, dict) else {})}


def _files(source: str) -> dict[str, Path]:
    folder = Path(source)
    if not folder.is_absolute():
        return _from_hub(source)
    names = [_CONFIG, _VOCABULARY, *([_TEMPLATE] if (folder / _TEMPLATE).exists() else [])]
    return {name: folder / name for name in names}


def _vocabulary(path: Path) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise BadInput(_NEEDS_EXTRA) from None
    if not path.is_file() or path.stat().st_size > _MAX_VOCABULARY_BYTES:
        raise BadInput(f"{path}: must be a file of at most {_MAX_VOCABULARY_BYTES >> 20} MiB. Copy it from the model.")
    try:
        # Some are too large for `read_text`. A stored truncation or padding would falsify every count.
        stored = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
        loaded = tokenizers.Tokenizer.from_str(json.dumps(stored))
        # From release 1.0 on, only a compiled tokenizer encodes.
        return loaded.compile() if hasattr(loaded, "compile") else loaded
    except Exception as error:
        raise BadInput(f"{path}: is not a tokenizer ({error!s:.200}). Copy it from the model again.") from None


def _sources(given: object) -> dict[str, str]:
    """Return the chat templates by name. A model has one template, or a list of named ones."""
    listed = given if isinstance(given, list) else [{"name": "default", "template": given}]
    entries = (entry for entry in listed if isinstance(entry, dict) and isinstance(entry.get("template"), str))
    return {str(entry.get("name")): str(entry["template"]) for entry in entries}


def _compiled(sources: dict[str, str], where: Path) -> dict[str, jinja2.Template]:
    if not sources.get("default"):
        raise BadInput(f"{where}: holds no chat template. Use an instruction-tuned model's, or add {_TEMPLATE}.")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationMarks]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    try:
        return {name: environment.from_string(source) for name, source in sources.items()}
    except jinja2.TemplateSyntaxError as error:
        raise BadInput(f"{where}: line {error.lineno} of the chat template: {error.message} Fix it.") from None


class _GenerationMarks(Extension):
    """Renders `{% generation %}` blocks, which mark the assistant's text for trainers, as their contents."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Encode JSON as servers do. Jinja's own filter would sort keys and escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
