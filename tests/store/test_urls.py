import pytest

from marsrank.errors import MarsrankError
from marsrank.store.backends.redis.url import parse
from marsrank.store.settings import DEFAULT_URL
from marsrank.store.store import Store


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:6379",
        "mysql://user:hunter2@localhost",
        "sqlite://file.db",
        "sqlite:///:memory:",
        "redis://",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost:99999",
        "redis://user:hunter2",
        "redis://user:12/hunter2@localhost",
        "redis://user:12?hunter2@localhost",
        "redis://:hunter2@localhost/first",
        "redis://localhost?pasword=hunter2",
        "redis://localhost?ssl_ca_certs=ca.pem",
        "redis://localhost:1,localhost:2",
        "redis+cluster://:hunter2@localhost/1",
        "redis+sentinel://:hunter2@localhost",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(MarsrankError, match="the store URL") as refusal:
        Store(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("settings", [{"namespace": ""}, {"namespace": "{a}"}, {"max_events": 0}, {"deadline_ms": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(MarsrankError):
        Store(DEFAULT_URL, **settings)


def test_a_sentinel_url_has_two_logins_and_a_description_with_neither():
    url = parse("rediss+sentinel://me:p%40ss@localhost,[::1]:7/main/2?sentinel_password=a+b&ssl_ca_certs=ca.pem")
    assert url.description == "rediss+sentinel://localhost,[::1]:7/main/2"
    assert (url.addresses, url.service) == ([("localhost", 26379), ("::1", 7)], "main")
    assert url.uses_tls and url.sentinel_uses_tls
    assert url.login == {"username": "me", "password": "p@ss", "db": 2}
    assert url.sentinel_login == {"username": None, "password": "a+b"}
    assert url.tls == {"ssl_ca_certs": "ca.pem", "ssl_check_hostname": True}
    assert "p@ss" not in repr(url)


def test_options_may_stand_in_for_parts_of_the_url():
    url = parse("redis://localhost?username=me&password=50%25%2541&db=3&ssl=yes&ssl_check_hostname=false")
    assert url.login == {"username": "me", "password": "50%%41", "db": 3}
    assert url.uses_tls and url.tls == {"ssl_check_hostname": False}


def test_constructing_touches_nothing(tmp_path):
    Store(f"sqlite:///{tmp_path}/store.db")
    assert not list(tmp_path.iterdir())
