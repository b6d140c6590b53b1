"""One codec for each wire protocol."""

from proctor.core.plugins import Registry
from proctor.gateway.codecs.base import Codec

CODECS: Registry[Codec] = Registry(
    "protocol",
    "codecs",
    {name: f"proctor.gateway.codecs.{name}:CODEC" for name in ("chat", "responses", "messages", "gemini")},
)
