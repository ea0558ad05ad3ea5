"""TLS and SASL settings, in the words of each of the two Kafka libraries."""

import ssl
from typing import Any

from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings


def _protocol(settings: Settings) -> str:
    tls = settings.kafka_tls
    if tls is None:
        tls = bool(settings.kafka_username or settings.kafka_ca or settings.kafka_certificate)
    if settings.kafka_username:
        return "SASL_SSL" if tls else "SASL_PLAINTEXT"
    return "SSL" if tls else "PLAINTEXT"


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        if settings.kafka_certificate:
            password = settings.kafka_key_password.get_secret_value()
            context.load_cert_chain(settings.kafka_certificate, settings.kafka_key, password)
    except OSError as error:
        raise InputError(f"kafka_ca, kafka_certificate or kafka_key is unusable: {error}") from None
    return context


def for_librdkafka(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"security.protocol": _protocol(settings)}
    if options["security.protocol"].endswith("SSL"):
        _tls_context(settings)  # says more clearly than librdkafka what is wrong with a file
        options |= {
            "ssl.ca.location": settings.kafka_ca or "probe",
            "ssl.certificate.location": settings.kafka_certificate,
            "ssl.key.location": settings.kafka_key or settings.kafka_certificate,
            "ssl.key.password": settings.kafka_key_password.get_secret_value(),
        }
    if settings.kafka_username:
        options |= {
            "sasl.mechanism": settings.kafka_mechanism,
            "sasl.username": settings.kafka_username,
            "sasl.password": settings.kafka_password.get_secret_value(),
        }
    return {name: str(value) for name, value in options.items() if value}


def for_aiokafka(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": _protocol(settings)}
    if options["security_protocol"].endswith("SSL"):
        options["ssl_context"] = _tls_context(settings)
    if settings.kafka_username:
        options |= {
            "sasl_mechanism": settings.kafka_mechanism,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password.get_secret_value(),
        }
    return options
