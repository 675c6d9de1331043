"""TLS and ACL users, on one server, a cluster and a Sentinel group."""

import shutil
import subprocess

import pytest

from marsrank.errors import MarsrankError
from marsrank.store.errors import StoreError, Unreachable
from tests.redis_servers import (
    HOST,
    LOGIN,
    Certificate,
    RedisCluster,
    RedisSentinel,
    RedisServer,
    acl_user,
    free_port,
    wait_until,
)
from tests.running import marsrank
from tests.store.samples import compact, counted, events, stored

FIRST_RELEASE = (
    "~marsrank:* +mget +getrange +set +unlink +eval +xadd +xrange +xrevrange +xtrim +zadd +zremrangebyscore"
    " +select +asking +cluster|slots"
)


async def assert_works(store):
    users = [f"u{number}" for number in range(20)]
    await store.open()
    assert await store.add_events(dict.fromkeys(users, events(2))) == 40
    await store.delete_user("u0")
    assert [await stored(store, user) for user in users] == [[], *[events(2)] * 19]
    assert "s3cret" not in store.description


async def assert_refused(store, cause):
    with pytest.raises(StoreError, match=cause) as refusal:
        await store.open()
    assert not isinstance(refusal.value, Unreachable), "it would count as an outage, and the service would start"
    assert "s3cret" not in str(refusal.value)


async def test_tls_and_an_acl_user_with_the_documented_permissions(open_store, tmp_path, caplog):
    certificate = Certificate(tmp_path)
    with RedisServer(*acl_user(), tls=certificate) as server:
        url = f"rediss://{LOGIN}{HOST}:{server.port}/1?ssl_ca_certs={certificate.path}"
        store = open_store(url, namespace="marsrank")
        for user in range(8):
            await store.add_events({f"many{user}": events(5000)})
            await compact(store)
        assert await counted(open_store(url, namespace="marsrank")) == await counted(store) > 0
        await assert_works(store)
        assert not server.command("ACL", "LOG") and not caplog.records
        await assert_refused(open_store(url), "permission")  # another namespace
        await assert_refused(open_store(url.replace("s3cret", "s3cret-not")), "bad password")
        await assert_refused(open_store(url.partition("?")[0]), "certificate verify failed")
        await assert_refused(open_store(url.replace(HOST, "localhost")), "mismatch")


async def test_the_first_releases_acl_user_still_works_and_is_told_what_to_add(open_store, caplog):
    with RedisCluster(*acl_user(FIRST_RELEASE), replicas=False, node_timeout_ms=15_000) as cluster:
        store = open_store(cluster.url.replace("//", f"//{LOGIN}"), namespace="marsrank")
        await assert_works(store)
        cluster.move_slot(store.keys.user("u1"))
        assert await stored(store, "u1") == events(2)
        await assert_refused(open_store(cluster.url.replace("//", "//ranker:wrong@")), "bad password")
    assert "until INFO and WAIT are allowed" in caplog.text


@pytest.mark.fault
async def test_a_tls_cluster_whose_certificates_have_dns_names(open_store, tmp_path, record_property):
    """A TLS cluster names its nodes by IP address, and their certificates hold DNS names"""
    certificate = Certificate(tmp_path, "DNS:localhost,DNS:*.nodes.test")
    with RedisCluster(replicas=False, node_timeout_ms=15_000, tls=certificate) as cluster:
        url = f"rediss+cluster://localhost:{cluster.nodes[0].port}?ssl_ca_certs={certificate.path}"
        await assert_works(open_store(url))
        await assert_refused(open_store(url.replace("localhost", HOST)), "mismatch")
        await assert_refused(open_store(url.partition("?")[0]), "certificate verify failed")

        # Now one node has a certificate of its own, for the name that it announces.
        own, node = Certificate(tmp_path / "own", "DNS:second.test"), cluster.nodes[1]
        trusted = tmp_path / "trusted.pem"
        trusted.write_text(certificate.path.read_text() + own.path.read_text())
        node.command("CONFIG", "SET", "cluster-announce-hostname", "second.test")
        wait_until(lambda: b"second.test" in cluster.nodes[0].command("CLUSTER", "NODES"), "the name to spread")
        node.command("CONFIG", "SET", "tls-cert-file", str(own.path), "tls-key-file", str(own.key))
        await assert_works(open_store(url.replace(str(certificate.path), str(trusted)), namespace="second"))
    record_property("outcome", "it connects, and still refuses a certificate for another name")


async def test_a_tls_sentinel_group_with_dns_names_and_a_folder_of_trusted_certificates(open_store, tmp_path):
    certificate = Certificate(tmp_path, "DNS:localhost")
    (tmp_path / "trusted").mkdir()
    shutil.copy(certificate.path, tmp_path / "trusted")
    subprocess.run(["openssl", "rehash", tmp_path / "trusted"], check=True)
    with RedisSentinel(down_after_ms=15_000, tls=certificate) as group:
        url = group.url.replace(f"redis+sentinel://{HOST}", "rediss+sentinel://localhost")
        await assert_works(open_store(f"{url}&ssl_ca_path={tmp_path}/trusted"))
        await assert_refused(open_store(url), "certificate verify failed")


async def test_a_client_certificate_with_an_encrypted_key(open_store, tmp_path):
    certificate, key = Certificate(tmp_path), tmp_path / "encrypted.pem"
    encrypt = ["openssl", "pkey", "-in", certificate.key, "-out", key, "-aes128", "-passout", "pass:s3cret"]
    subprocess.run(encrypt, check=True)
    with RedisServer("--tls-auth-clients", "yes", tls=certificate) as server:
        url = f"rediss://{HOST}:{server.port}?ssl_ca_certs={certificate.path}"
        with_key = f"{url}&ssl_certfile={certificate.path}&ssl_keyfile={key}"
        await assert_works(open_store(f"{with_key}&ssl_password=s3cret"))
        await assert_refused(open_store(url), "certificate")
        for bad in with_key, f"{url}&ssl_certfile={key}", f"{url}&ssl_ca_path={tmp_path}/missing":
            with pytest.raises(MarsrankError, match="the store URL"):
                open_store(bad)


@pytest.mark.fault
def test_a_bad_certificate_or_a_missing_ca_file_stops_the_start(shop, tmp_path, record_property):
    """A bad certificate, or a missing CA file, at the start"""
    with RedisServer(tls=Certificate(tmp_path)) as server:
        for options, cause in ("", "certificate verify failed"), ("?ssl_ca_certs=missing.pem", "does not exist"):
            url = f"rediss://{HOST}:{server.port}{options}"
            assert cause in marsrank("serve", succeeds=False, models=shop.models, store=url, port=free_port())
    record_property("outcome", "the service exits with the cause")
