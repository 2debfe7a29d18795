"""nginx on loopback with TLS, configured as docs/server.md says."""

import datetime
import ipaddress
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import ROOT
from support.postgres import free_port
from support.waiting import wait_until


def write_certificate(certificate, key_file):
    """It is its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=cellkeep test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    certificate.write_bytes(
        builder.add_extension(addresses, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class Nginx:
    def __init__(self, upstream_port, changes=()):
        """`changes` maps pieces of the manual's text to what replaces them."""
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if program is None:
            pytest.skip("nginx is not installed: run .ci/install nginx")
        self._folder = tempfile.TemporaryDirectory()
        folder, self.port = Path(self._folder.name), free_port()
        self.url, self.ca = f"https://127.0.0.1:{self.port}", folder / "sandbox.pem"
        write_certificate(self.ca, folder / "sandbox.key")
        [site] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/server.md").read_text(), re.S)
        local = {
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/ssl": folder,
            ":8080": f":{upstream_port}",
        }
        for old, new in (dict(changes) | local).items():
            assert old in site
            site = site.replace(old, str(new))
        paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events { worker_connections 4096; }"
            f"http {{ access_log off; {paths} {site} }}"
        )
        self.process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        wait_until(lambda: self.process.poll() is not None or self._is_listening())
        assert self.process.poll() is None

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
