"""Settings, from options, `GRIDWARDEN_*` variables and a TOML file, in that order."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from gridwarden.events.base import describe
from gridwarden.events.console import Console
from gridwarden.events.dispatch import Limits
from gridwarden.events.errors import InputError
from gridwarden.events.incidents import Incidents
from gridwarden.events.learning import Learning
from gridwarden.events.meter_events import Meters
from gridwarden.events.regions import Zone


class Settings(BaseSettings):
    """Times are in seconds."""

    model_config = SettingsConfigDict(
        env_prefix="GRIDWARDEN_", env_nested_delimiter="__", frozen=True
    )

    kafka: str = Field("127.0.0.1:9092", pattern=r"^[^/,\s]+(,[^/,\s]+)*$")
    kafka_tls: bool | None = None
    """By default on, once a user or a certificate is named."""
    kafka_ca: Path | None = None
    kafka_certificate: Path | None = None
    kafka_key: Path | None = None
    kafka_key_password: SecretStr = SecretStr("")
    kafka_username: str | None = None
    kafka_password: SecretStr = SecretStr("")
    kafka_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    redis: str = Field("redis://127.0.0.1:6379", repr=False)
    redis_sentinels: Annotated[tuple[str, ...], NoDecode] = Field((), repr=False)
    """With these, the host in `redis` is the name that they know the primary by."""
    prefix: str = Field("gridwarden", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    partitions: int = Field(8, ge=1)
    """Of the topics that Gridwarden has to create."""
    lateness: float = Field(6 * 3600, ge=0, le=366 * 86_400)
    batch_wait: float = Field(0.01, ge=0, le=1)
    """How long an event may wait for others to share its batch, which costs about a millisecond."""
    reorder_wait: float = Field(1, ge=0.05, le=600)
    lease: float = Field(10, ge=1, le=3600)
    timeout: float = Field(30, gt=0, le=86_400)
    """How long a client keeps trying to reach Kafka."""
    log_level: Literal["info", "warning", "error"] = "info"
    streams: Annotated[tuple[str, ...], NoDecode] = ()
    """Those that this worker serves; by default, all."""
    health: str | None = Field(None, pattern=r"^[^/\s]+:\d{1,5}$")
    """Where a worker answers its probes."""
    feed_silence: float = Field(1800, ge=1)
    lag_limit: float = Field(60, ge=1)
    timezone: Zone | None = None
    """Of the regions that do not give their own."""
    models: Annotated[tuple[str, ...], NoDecode] = ()
    """Bundles' folders, each replacing its task's shipped model; `TYPE=FOLDER` for equipment."""
    meters: Meters = Meters()
    dispatch: Limits = Limits()
    learning: Learning = Learning()
    incidents: Incidents = Incidents()
    console: Console = Console()

    @field_validator("models", "streams", "redis_sentinels", mode="before")
    @classmethod
    def _between_commas(cls, models: object) -> object:
        return list(filter(None, models.split(","))) if isinstance(models, str) else models

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise ValueError("kafka_username and kafka_password go together")
        if self.kafka_key and not self.kafka_certificate:
            raise ValueError("kafka_key needs kafka_certificate")
        return self

    @field_validator("redis")
    @classmethod
    def _with_scheme(cls, address: str) -> str:
        return address if "://" in address else f"redis://{address}"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls, _toml_file())


def _toml_file() -> Path:
    named = os.environ.get("GRIDWARDEN_CONFIG")
    if named and not Path(named).is_file():
        raise InputError(f"GRIDWARDEN_CONFIG names {named}, which is not a file")
    return Path(named or "gridwarden.toml")


def load_settings(**options: Any) -> Settings:
    """Options that are None are left to the variables, the file and the defaults."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"invalid setting {describe(error)}") from None
    except SettingsError as error:
        raise InputError(f"{error}; a variable that holds a table must be JSON") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{_toml_file()} is not valid TOML: {error}") from None


def name_and_path(text: str) -> tuple[str, str]:
    """Split `[NAME=]PATH`. A path that exists is taken whole, even with a sign in it."""
    name, _, path = ("", "", text) if Path(text).exists() else text.rpartition("=")
    return name, path
