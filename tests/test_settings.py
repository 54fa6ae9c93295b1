"""Settings: their sources, defaults and refusals."""

from pathlib import Path

import pytest

from waypost.hosting.tls import check_certificate, remote_service
from waypost.settings import Settings, StartupError, load_settings


def test_an_override_wins_over_a_variable_unless_it_is_none(monkeypatch):
    monkeypatch.setenv("WAYPOST_GRPC_PORT", "1")
    monkeypatch.setenv("WAYPOST_HTTP_PORT", "2")
    monkeypatch.setenv("WAYPOST_NO_SUCH_SETTING", "3")
    settings = load_settings(grpc_port=0, http_port=None)
    assert (settings.grpc_port, settings.http_port) == (0, 2)


def test_folders_are_absolute_and_default_to_the_data_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert load_settings().projects_root == tmp_path / ".local/share/waypost/projects"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert load_settings().data_dir == tmp_path / "waypost"
    assert load_settings(managed_root="a/../b").projects_root == Path.cwd() / "b"


@pytest.mark.parametrize("blank", ["", " \t"])
def test_a_blank_projects_base_is_unset(monkeypatch, blank):
    monkeypatch.setenv("WAYPOST_PROJECTS_BASE", blank)
    assert load_settings().projects_base is None


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"grpc_port": 70000}, "WAYPOST_GRPC_PORT"),
        ({"grpc_port": 8080}, "must differ"),
        ({"wokrers": 2}, "no setting named wokrers"),
        ({"workers": 0}, "WAYPOST_WORKERS"),
        ({"log_level": "loud"}, "WAYPOST_LOG_LEVEL"),
        ({"host": "0.0.0.0"}, "WAYPOST_ALLOW_PLAINTEXT"),
        ({"tls_cert": __file__}, "WAYPOST_TLS_KEY"),
        ({"tls_cert": "/no/such/file", "tls_key": __file__}, "WAYPOST_TLS_CERT"),
        ({"gateway": False}, "WAYPOST_PUBLIC_URL"),
        ({"public_url": "waypost.example"}, "WAYPOST_PUBLIC_URL"),
        ({"public_url": "https://waypost.example/?a"}, "WAYPOST_PUBLIC_URL"),
        ({"public_url": "https://waypost.example:x"}, "WAYPOST_PUBLIC_URL"),
        ({"database_url": "mysql://me:hunter2@db"}, "WAYPOST_DATABASE_URL"),
    ],
)
def test_a_bad_setting_is_named_and_no_password_is_shown(given, named):
    with pytest.raises(StartupError, match=named) as raised:
        load_settings(**given)
    assert "hunter2" not in str(raised.value)


def test_plain_http_leaves_loopback_only_when_allowed():
    assert load_settings(host="0.0.0.0", tls_cert=__file__, tls_key=__file__).http_host == "127.0.0.1"
    assert load_settings(host="0.0.0.0", allow_plaintext=True).http_host == "0.0.0.0"
    with pytest.raises(StartupError, match="WAYPOST_SERVICE_TLS"):
        remote_service(load_settings(), "waypost.example:50051")


def test_a_file_that_is_no_certificate_is_named():
    with pytest.raises(StartupError, match="WAYPOST_TLS_CERT"):
        check_certificate(load_settings(tls_cert=__file__, tls_key=__file__))
    with pytest.raises(StartupError, match="WAYPOST_SERVICE_TLS_ROOT"):
        remote_service(load_settings(service_tls_root=__file__), "localhost:50051")


def test_every_setting_is_described_and_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs/operations.md").read_text()
    for name, field in Settings.model_fields.items():
        assert field.description
        assert f"`WAYPOST_{name.upper()}`" in manual
