import ssl
import subprocess

import pytest
import trustme

from gridwarden.cli.doctor.redis import redis_rights
from gridwarden.cli.redis_server import redis_server
from gridwarden.cli.stack import free_port, running
from gridwarden.events.errors import InputError, UnreachableError
from gridwarden.streams import Client
from gridwarden.streams.security import for_aiokafka, for_librdkafka
from gridwarden.streams.settings import Settings, load_settings
from gridwarden.streams.store.connection import connect
from tests.builders import PHASE_LOST, reading, series, steps_of
from tests.live.proxy import Proxy
from tests.live.service import eventually

PASSWORD = "sw0rdfish-9"


@pytest.fixture
def files(tmp_path):
    """An authority, a certificate of its own for both ends, and another authority."""
    authority = trustme.CA()
    paths = {name: tmp_path / f"{name}.pem" for name in ("ca", "own", "other")}
    authority.cert_pem.write_to_path(paths["ca"])
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(paths["own"])
    trustme.CA().cert_pem.write_to_path(paths["other"])
    return paths


@pytest.fixture
def secure(service, files):
    """Settings for a broker that wants a certificate, and a Redis user with the least rights."""
    if Settings().kafka_username or Settings().kafka_ca:
        pytest.skip("the cluster under test has TLS of its own")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files["ca"])
    tls.load_cert_chain(files["own"])
    tls.verify_mode = ssl.CERT_REQUIRED
    kafka = service.stack.enter_context(Proxy(service.settings["kafka"]).serving(tls))
    port, config = free_port(), files["ca"].with_name("redis.conf")
    config.write_text(
        f"bind 127.0.0.1\nport 0\ntls-port {port}\ntls-auth-clients no\nappendonly yes\n"
        f"dir {config.parent}\ntls-cert-file {files['own']}\ntls-key-file {files['own']}\n"
        f"user default off\nuser grid on >{PASSWORD} {redis_rights(service.prefix)}\n"
    )
    service.stack.enter_context(running([redis_server(), config], stdout=subprocess.DEVNULL))
    redis = f"rediss://grid:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={files['ca']}"
    certificates = {"kafka_ca": files["ca"], "kafka_certificate": files["own"]}
    return service.settings | {"kafka": kafka, "redis": redis} | certificates


def test_a_fault_travels_over_tls_and_no_secret_is_shown(service, secure):
    service.start_worker(**secure)
    with Client(**secure) as client:
        client.publish("readings", series({}, PHASE_LOST))
        assert steps_of(service.gather(client.subscribe, 1)) == [("phase_loss", "raised", 1)]
        assert [incident.kind for incident in service.gather(client.incidents, 1)] == ["phase_loss"]
    service.settings = secure
    report = service.command("doctor").stdout.decode()
    assert "Redis lets this user write" in report
    log = service.log.read_text()
    assert "Cannot use" not in log.partition("Serving")[2]
    assert PASSWORD not in report + log + repr(Settings(**secure))


def test_an_unknown_authority_and_a_wrong_password_are_named(service, secure, files):
    wrong = secure | {"kafka_ca": files["other"], "timeout": 2}
    with pytest.raises(UnreachableError, match="certificate"), Client(**wrong) as client:
        client.publish("readings", reading(0))
    service.settings = wrong | {"redis": secure["redis"].replace(PASSWORD, "n0t-the-one")}

    def report():
        with pytest.raises(subprocess.CalledProcessError) as failed:
            service.command("doctor")
        return "USER:PASSWORD" in (text := failed.value.stdout.decode()) and text

    assert "n0t-the-one" not in eventually(report)


def test_a_password_goes_over_tls_unless_that_is_refused_in_so_many_words():
    user = {"kafka_username": "grid", "kafka_password": PASSWORD}
    for given, protocol in ({}, "SASL_SSL"), ({"kafka_tls": False}, "SASL_PLAINTEXT"):
        settings = Settings(**user, **given)
        assert for_librdkafka(settings)["security.protocol"] == protocol
        assert for_aiokafka(settings)["security_protocol"] == protocol
        assert PASSWORD not in repr(settings)


@pytest.mark.parametrize(
    ("use", "given", "message"),
    [
        (for_librdkafka, {"kafka_ca": "absent.pem"}, "kafka_ca"),
        (for_librdkafka, {"kafka_password": PASSWORD, "kafka_username": ""}, "go together"),
        (connect, {"redis": f"redis://me:{PASSWORD}/x@127.0.0.1"}, "percent-encoded"),
        (connect, {"redis": f"redis://me:123/{PASSWORD}@127.0.0.1"}, "percent-encoded"),
        (connect, {"redis": f"redis://:a@b#{PASSWORD}@127.0.0.1"}, "percent-encoded"),
        (connect, {"redis": "redis://127.0.0.1/one"}, "DB"),
        (connect, {"redis": "redis://127.0.0.1?ssl_ca_certs=ca.pem"}, "with rediss://"),
    ],
)
def test_unusable_credentials_are_refused_without_being_quoted(use, given, message):
    with pytest.raises(InputError, match=message) as refused:
        use(load_settings(**given))
    assert PASSWORD not in str(refused.value)
