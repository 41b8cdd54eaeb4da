import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from condctl.core.model.errors import InputError
from condctl.kube import credentials, exec_plugin
from condctl.kube.errors import ApiError, Overloaded, error_for
from condctl.kube.kubeconfig import find_access
from tests.support.fake_api import until


def access(folder, cluster=None, user=None):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"} | (cluster or {})}],
        "users": [{"name": "u", "user": user or {"token": "SECRET"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    return find_access(str(folder / "config"), "", {})


@pytest.mark.parametrize(
    ("cluster", "user", "expected"),
    [
        ({"server": "https://u:SECRET@127.0.0.1:99999"}, None, "not a URL"),
        ({"tls-server-name": 5}, None, "tls-server-name: expected text"),
        ({"certificate-authority-data": "aGk="}, None, "cannot use the CA"),
        (None, {"tokenFile": "absent"}, "cannot read the token file"),
        (None, {"token": "SECRET\r\nX: y"}, "a header cannot carry"),
        (None, {"exec": "SECRET"}, "not a kubeconfig"),
    ],
)
def test_a_mistake_is_named_without_the_credential(tmp_path, cluster, user, expected):
    with pytest.raises(InputError, match=expected) as error:
        credentials.Credentials(access(tmp_path, cluster, user))
    assert "SECRET" not in str(error.value)


def test_a_credential_goes_only_into_a_header_over_tls(tmp_path):
    found = access(tmp_path, {"server": "https://u:SECRET@127.0.0.1:1/k8s/"})
    assert (found.server, "SECRET" in repr(found)) == ("https://127.0.0.1:1/k8s", False)
    assert credentials.Credentials(access(tmp_path, {"server": "http://127.0.0.1:1"})).headers == {}


async def test_a_token_file_is_read_again_after_a_minute(tmp_path, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(credentials, "time", clock := Clock())
    (tmp_path / "token").write_text("old\n")
    held, seen = credentials.Credentials(access(tmp_path, user={"tokenFile": "token"})), []
    for clock.now in (0, 59, 60):
        await held.ensure_fresh()
        seen.append(held.headers["Authorization"])
        (tmp_path / "token").write_text("new\n")
    assert seen == ["Bearer old", "Bearer old", "Bearer new"]


def test_a_contexts_namespace_is_checked(tmp_path):
    access(tmp_path)
    path = tmp_path / "config"
    path.write_text(path.read_text().replace('"user": "u"', '"user": "u", "namespace": "../x"'))
    with pytest.raises(InputError, match="context 'c': expected a namespace"):
        find_access(str(path), "", {})


def provider(name, **settings):
    return {"auth-provider": {"name": name, "config": settings}}


async def authorization(found):
    held = credentials.Credentials(found)
    await held.ensure_fresh()
    return held.headers.get("Authorization")


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (provider("oidc", **{"refresh-token": "SECRET"}), "id-token is missing; any kubectl"),
        (provider("azure", **{"refresh-token": "SECRET"}), "'azure' is not supported"),
        (provider("gcp", **{"cmd-path": "echo", "cmd-args": "SECRET"}), "cmd-path .* failed"),
        ({"auth-provider": "SECRET"}, "expected a name and a config"),
    ],
)
async def test_an_auth_provider_without_a_usable_token_says_so(tmp_path, user, expected):
    with pytest.raises(ApiError, match=expected) as error:
        await authorization(access(tmp_path, user=user))
    assert "SECRET" not in str(error.value)


async def test_gcloud_is_asked_for_an_expired_token_and_the_kubeconfig_is_not_written(tmp_path):
    answer = tmp_path / "answer"
    answer.write_text('{"credential": {"access_token": "new", "token_expiry": ""}}')
    settings = {"access-token": "old", "cmd-path": "cat", "cmd-args": str(answer)}
    for expiry, token in (("2999-01-01T00:00:00Z", "old"), ("2001-01-01T00:00:00Z", "new")):
        found = access(tmp_path, user=provider("gcp", expiry=expiry, **settings))
        before = (tmp_path / "config").read_text()
        assert await authorization(found) == f"Bearer {token}"
        assert (tmp_path / "config").read_text() == before


async def test_a_gcloud_that_writes_much_to_standard_error_does_not_hang(tmp_path, capfd):
    (tmp_path / "answer").write_text('{"credential": {"access_token": "new"}}')
    script = f"-c 'yes | head -c 300000 >&2; cat {tmp_path}/answer'"
    user = provider("gcp", **{"cmd-path": "sh", "cmd-args": script})
    assert await authorization(access(tmp_path, user=user)) == "Bearer new"
    assert capfd.readouterr().err.count("y\n") == 150_000


async def test_a_token_stored_for_another_cluster_is_not_sent_to_this_one(tmp_path):
    found = access(tmp_path, user=provider("oidc", **{"id-token": "ours"}))
    access(tmp_path, {"server": "https://127.0.0.1:2"}, provider("oidc", **{"id-token": "theirs"}))
    assert await authorization(found) == "Bearer ours"


def is_running(pid):
    with contextlib.suppress(OSError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()


def shell_plugin(script):
    return {"exec": {"apiVersion": "v", "command": "sh", "args": ["-c", script]}}


async def test_a_plugin_is_killed_with_its_children_at_the_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "PLUGIN_TIMEOUT", 3)
    monkeypatch.setattr(exec_plugin.os, "isatty", lambda descriptor: False)
    script = f"trap '' TERM; sleep 600 & echo $$ $! > {tmp_path}/pids; wait"
    with pytest.raises(ApiError, match="did not answer in 3s, and was killed"):
        await authorization(access(tmp_path, user=shell_plugin(script)))
    pids = (tmp_path / "pids").read_text().split()
    await until(lambda: not any(map(is_running, pids)))


async def test_a_browser_that_a_plugin_opens_is_neither_waited_for_nor_killed(tmp_path):
    answer = json.dumps({"apiVersion": "v", "status": {"token": "t"}})
    script = f"sleep 600 2>&- & echo $! > {tmp_path}/pid; echo '{answer}'"
    assert await authorization(access(tmp_path, user=shell_plugin(script))) == "Bearer t"
    browser = int((tmp_path / "pid").read_text())
    assert is_running(browser)
    os.kill(browser, signal.SIGKILL)


@pytest.mark.parametrize(
    ("message", "slows_all"),
    [
        ("Too many requests, please try again later.", True),
        ('admission webhook "a.example.com" denied the request: later', False),
        ("storage is (re)initializing", False),
    ],
)
def test_only_a_429_about_the_whole_server_slows_every_request(message, slows_all):
    error = error_for(429, json.dumps({"message": message}).encode())
    assert (isinstance(error, Overloaded), error.retry_after) == (slows_all, 1)
