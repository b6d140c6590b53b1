"""One codec for each wire protocol."""

from proctor.core.plugins import Registry
from proctor.gateway.codecs.base import Codec

CODECS: Registry[Codec] = Registry("protocol", "codecs", {"chat": "proctor.gateway.codecs.chat:CODEC"})
