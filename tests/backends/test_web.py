"""onnxruntime-web in a real Chromium, with an emulated GPU."""

import http.client
import json
import re
import subprocess
from urllib.parse import urlsplit

import numpy as np
import pytest

from corpus import browser
from reducer.backends.web.driver import Server
from tests.helpers import CLI, ENVIRONMENT, needs_browser, noise, write

pytestmark = needs_browser
WEB = f"ort-web:package={browser.PACKAGE}"
CUMSUM = "g (float[5] x) => (float[5] y) <int64 axis = {0}> { y = CumSum <reverse = 1> (x, axis) }"


def test_the_error_that_wgsl_allows_a_sine_is_no_bug_and_fallbacks_are_named(cli, tmp_path):
    model = write(tmp_path, "g (float[64] x) => (float[64] y) { s = Sin(x) [soft] y = Softsign(s) }")
    np.savez("in.npz", x=noise(64))
    ran = cli("check", model, "--inputs", "in.npz", "--runtime", WEB, "--json")
    assert ran.status == 0 and "Softsign soft" in ran.err, ran
    assert 1e-5 < json.loads(ran.out)["outputs"][0]["error"] < 2**-11


def test_the_users_own_browser_is_the_worker_and_a_shader_that_does_not_compile_is_seen(tmp_path):
    command = [*CLI, "check", write(tmp_path, CUMSUM), "--runtime", f"{WEB},browser=open", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as run:
        try:
            address = re.search(r"http://127\.0\.0\.1:\S+", run.stderr.readline())[0]
            with browser.tab() as page:
                page.unroute_all()  # This page comes from the command, and not from the package.
                page.goto(address)
                found = json.loads(run.communicate(timeout=200)[0])
        finally:
            run.kill()
    assert run.returncode == 1 and "shader of CumSum does not compile" in found["message"]


def test_the_server_answers_only_below_its_token_and_only_with_its_own_files():
    with Server(browser.PACKAGE / "dist", {"": "the page"}) as server:
        address = urlsplit(server.address)

        def status(path, method="GET"):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request(method, path)
            return connection.getresponse().status

        assert (
            address.hostname == "127.0.0.1" and status(address.path) == status(address.path + "ort/ort.min.mjs") == 200
        )
        assert status("/") == status("/wrong/ort/ort.min.mjs") == status("/wrong/ask/a", "POST") == 403
        assert status(address.path + "ort/../package.json") == 404
        server.shutdown()


@pytest.mark.parametrize(
    ("setting", "advice"), [("package=.", "npm install onnxruntime-web"), ("browser=nothing", "playwright install")]
)
def test_what_is_missing_comes_with_the_command_that_installs_it(setting, advice, cli):
    ran = cli("doctor", "--runtime", f"ort-web:{setting}" if "package" in setting else f"{WEB},{setting}")
    assert ran.status == 2 and advice in ran.out
