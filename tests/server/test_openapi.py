"""docs/openapi.yaml against the server."""

import os
import re
import subprocess
import sys

import yaml

from support import ROOT
from support.listening import tenant, token_of

DESCRIPTION = ROOT / "docs/openapi.yaml"
# `make test-load` raises this.
EXAMPLES = os.environ.get("OPENAPI_EXAMPLES", "8")


def test_it_describes_exactly_the_routes():
    routes = re.findall(
        r'\{"(GET|POST|PUT|DELETE)", "([^"]+)"', (ROOT / "supervisor/api/http/route.c").read_text()
    )
    paths = yaml.safe_load(DESCRIPTION.read_text())["paths"]
    described = {(verb.upper(), re.sub("{.*}", "*", path)) for path in paths for verb in paths[path]}
    assert {route for route in described if route[0] != "PARAMETERS"} == set(routes)


def test_schemathesis_finds_no_server_error_and_no_mismatch(listen, tmp_path):
    listener = listen("[profile default]\ntimeout = 5\n" + tenant("a"))
    listener.request("POST", "/v1/sessions", {"session": "demo"}, name="a")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_headers_conformance,response_schema_conformance,unsupported_method"
    command = [
        sys.executable,
        "-c",
        "from schemathesis.cli import schemathesis; schemathesis()",
        "run",
        DESCRIPTION,
    ]
    command += [
        "--url",
        f"http://127.0.0.1:{listener.port}",
        "--header",
        f"Authorization: Bearer {token_of('a')}",
    ]
    command += ["--checks", checks, "--max-examples", EXAMPLES, "--seed", "1", "--request-timeout", "120"]
    command += ["--suppress-health-check", "all", "--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr
    assert listener.metric('requests_total{method="run",outcome="ok"}') > 0
