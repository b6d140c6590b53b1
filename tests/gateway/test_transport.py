"""A provider behind a proxy and a private certificate authority, all on loopback."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from support import needs
from support.cli import statuses
from support.model import ScriptedModel


class Tunnel(socketserver.StreamRequestHandler):
    """Whatever host it is asked for, it leads to the scripted model."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.asked.append(head.split()[1])
        if "Basic bWU6aHVudGVyMg==" not in head:
            self.wfile.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.model_port)) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxy(proctor, tmp_path):
    flags = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=models.test"
    )
    subprocess.run(
        [needs.program("openssl"), *flags.split(), "-addext", "subjectAltName=DNS:models.test"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with ScriptedModel(tls=tls) as model, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.asked, server.model_port, server.daemon_threads = [], model.port, True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_address[1]}"
        proctor.env |= {"ANTHROPIC_BASE_URL": "https://models.test", "HTTPS_PROXY": address}
        yield server
        server.shutdown()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_calls_go_through_the_proxy_and_trust_the_given_authority(proctor, proxy, suite, variable):
    report = proctor.run(suite, "--model", "anthropic/m", env={variable: "ca.pem"})
    assert (statuses(report), set(proxy.asked)) == (["passed"], {"models.test:443"})


@pytest.mark.parametrize(
    ("authority", "password", "message"),
    [
        ("", "hunter2", "Set SSL_CERT_FILE"),
        ("absent.pem", "hunter2", "CURL_CA_BUNDLE must name"),
        ("ca.pem", "hunter3", "HTTP 407"),
    ],
)
def test_a_wrong_setting_stops_the_run_and_names_its_mend(proctor, proxy, suite, authority, password, message):
    env = {"CURL_CA_BUNDLE": authority, "HTTPS_PROXY": proctor.env["HTTPS_PROXY"].replace("hunter2", password)}
    result = proctor("run", suite, "--model", "anthropic/m", env=env, expect=3)
    said = " ".join((result.stdout + result.stderr).split())
    assert message in said and password not in said
