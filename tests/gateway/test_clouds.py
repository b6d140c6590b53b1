"""Azure, Bedrock and Vertex get from Proctor what they get from their makers' SDKs.

The credentials are made up, and every library runs where the only network is a loopback.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import subprocess
import sys
import zlib
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.clis import Offline
from support.raw import RawServer, reply_in

ARN = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-x-v1:0"
AWS_SECRET = "made-up/secret+key"
ASK = {
    "chat": "client.chat.completions.create(model=name, messages=hello, stream=True)",
    "responses": "client.responses.create(model=name, input=hello, stream=True)",
    "messages": "client.messages.create(model=name, messages=hello, max_tokens=9, stream=True)",
    "gemini": "client.models.generate_content_stream(model=name, contents='hi')",
}


def frame(payload, **headers):
    """One message of AWS's event stream."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += struct.pack("B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def cloud(protocol):
    def answer(request):
        if request.path == "/token":
            return 200, {"access_token": "made-up-access-token", "expires_in": 3600}, {}
        status, body, headers = reply_in(protocol, stream=True)
        if not request.path.startswith("/model/"):
            return status, body, headers
        chunks = ({"bytes": base64.b64encode(data).decode()} for data in re.findall(rb"data: (.*)", body))
        frames = (frame(chunk, message_type="event", event_type="chunk") for chunk in chunks)
        return 200, b"".join(frames), {"Content-Type": "application/vnd.amazon.eventstream"}

    return RawServer(answer)


def both_requests(proctor, server, ref, protocol, client, *flags):
    """Return the SDK's request and Proctor's, after checking that they agree."""
    proctor.env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    given = f"name, hello = {ref.partition('/')[2]!r}, [dict(role='user', content='hi')]"
    program = f"{given}\n{client}\nassert list({ASK[protocol]})"
    with Offline(server) as offline:
        subprocess.run([*offline.prefix, sys.executable, "-c", program], env=proctor.env, check=True)
        said = proctor("doctor", "--model", ref, *flags, prefix=offline.prefix, expect=1).stdout
    assert "The model wrote 'Done.'" in said and "9 tokens in and 2 out" in said
    theirs, ours = (request for request in server.requests if request.path != "/token")
    assert ours.path == theirs.path
    for name in ("model", "stream"):
        assert ours.body.get(name) == theirs.body.get(name)
    for name in ("api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token"):
        assert ours.headers[name] == theirs.headers[name]
    return theirs, ours


def is_signed(request):
    """Check AWS's signature, version 4, against the bytes that arrived."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=MADEUP/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        request.headers["Authorization"],
    ).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.path), "", headers, names, hashlib.sha256(request.data).hexdigest()])
    key = f"AWS4{AWS_SECRET}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = "\n".join(
        ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    )
    return (
        scope.endswith("/eu-west-1/bedrock/aws4_request")
        and signature == hmac.digest(key, text.encode(), "sha256").hex()
    )


def test_bedrock_with_a_profile(proctor):
    folder = proctor.folder / "home" / ".aws"
    folder.mkdir()
    keys = f"aws_access_key_id = MADEUP\naws_secret_access_key = {AWS_SECRET}\naws_session_token = made-up-session"
    (folder / "config").write_text(f"[default]\nregion = eu-west-1\n{keys}\n")
    given = f"aws_access_key='MADEUP', aws_secret_key={AWS_SECRET!r}, aws_session_token='made-up-session'"
    client = f"import anthropic; client = anthropic.AnthropicBedrock(aws_region='eu-west-1', {given})"
    with cloud("messages") as server:
        proctor.env["ANTHROPIC_BEDROCK_BASE_URL"] = server.origin
        theirs, ours = both_requests(proctor, server, f"bedrock/{ARN}", "messages", client)
    assert is_signed(theirs) and is_signed(ours)
    # The SDK asks for a later version than the one that Proctor writes.
    assert ours.body["anthropic_version"] == "bedrock-2023-05-31"


@pytest.mark.parametrize(("protocol", "credentials"), [("responses", "key"), ("chat", "login")])
def test_azure(proctor, protocol, credentials):
    client = "import openai; client = openai.AzureOpenAI()"
    if credentials == "key":
        proctor.env["AZURE_OPENAI_API_KEY"] = "made-up-key"
    else:
        login = proctor.folder / "az"
        login.write_text("""#!/bin/sh\necho '{"accessToken": "made-up-token", "expires_on": 4000000000}'\n""")
        login.chmod(0o755)
        proctor.env |= {
            "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
            "PATH": f"{proctor.folder}:{proctor.env['PATH']}",
        }
        client = "import openai; client = openai.AzureOpenAI(azure_ad_token='made-up-token')"
    with cloud(protocol) as server:
        proctor.env |= {"AZURE_OPENAI_ENDPOINT": server.origin + "/", "OPENAI_API_VERSION": "2025-04-01-preview"}
        chosen = ("--set", f"providers.azure.protocol={protocol}")
        theirs, ours = both_requests(proctor, server, "azure/mine", protocol, client, *chosen)
    assert ours.headers["Authorization"] == (None if credentials == "key" else theirs.headers["Authorization"])


@pytest.mark.parametrize(
    ("name", "protocol", "client"),
    [
        (
            "gemini-x",
            "gemini",
            "from google import genai; client = genai.Client(vertexai=True, project='mine', location='europe-west1')",
        ),
        ("claude-x@20260101", "messages", "import anthropic; client = anthropic.AnthropicVertex(project_id='mine')"),
    ],
)
def test_vertex_with_a_service_account(proctor, name, protocol, client):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()
    with cloud(protocol) as server:
        account = {
            "type": "service_account",
            "project_id": "mine",
            "client_email": "me@example.org",
            "private_key": key,
        }
        (proctor.folder / "account.json").write_text(json.dumps(account | {"token_uri": f"{server.origin}/token"}))
        proctor.env |= {
            "GOOGLE_APPLICATION_CREDENTIALS": str(proctor.folder / "account.json"),
            "GOOGLE_VERTEX_BASE_URL": server.origin,
            "ANTHROPIC_VERTEX_BASE_URL": f"{server.origin}/v1",
        }
        proctor.env |= {"CLOUD_ML_REGION": "europe-west1"}
        if protocol == "gemini":
            proctor.env |= {"GOOGLE_CLOUD_PROJECT": "mine", "GOOGLE_CLOUD_LOCATION": "europe-west1"}
        theirs, ours = both_requests(proctor, server, f"vertex/{name}", protocol, client)
    assert ours.headers["Authorization"] == theirs.headers["Authorization"] == "Bearer made-up-access-token"
    assert ours.body.get("anthropic_version") == ("vertex-2023-10-16" if protocol == "messages" else None)


def test_bedrock_with_a_key_reports_an_error_in_its_stream(proctor):
    throttled = frame({"message": "Too many tokens"}, message_type="exception", exception_type="throttlingException")
    with RawServer(lambda _: (200, throttled, {"Content-Type": "application/vnd.amazon.eventstream"})) as server:
        proctor.env |= {"ANTHROPIC_BEDROCK_BASE_URL": server.origin, "AWS_REGION": "eu-west-1"}
        proctor.env |= {"AWS_BEARER_TOKEN_BEDROCK": "made-up-key", "AWS_EC2_METADATA_DISABLED": "true"}
        with Offline(server) as offline:
            said = proctor("doctor", "--model", "bedrock/claude", prefix=offline.prefix, expect=1).stdout
    assert "HTTP 429" in said and server.requests[0].headers["Authorization"] == "Bearer made-up-key"
