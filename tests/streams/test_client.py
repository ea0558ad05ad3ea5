from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError

from gridwarden.cli.stack import mock_kafka
from gridwarden.events.errors import GridwardenError
from gridwarden.streams import Client


def test_a_subscriber_outlasts_an_outage_but_is_told_that_it_may_not_read(monkeypatch):
    """The mock broker has no access rules, so its consumer is replaced."""
    codes = KafkaError._TRANSPORT, KafkaError.TOPIC_AUTHORIZATION_FAILED
    messages = [Mock(error=Mock(return_value=KafkaError(c)), topic=lambda: "alerts") for c in codes]
    monkeypatch.setattr(Client, "_consumer", lambda _: Mock(poll=Mock(side_effect=messages)))
    with (
        mock_kafka() as kafka,
        Client(kafka) as client,
        pytest.raises(GridwardenError, match=r"cannot read alerts: .*authorization failed"),
    ):
        next(client.subscribe(timeout=10))
