"""The settings of the console: where it listens, and who may use it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

Role = Literal["viewer", "publisher", "operator"]
LEAST_TOKEN_LENGTH = 20


class User(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    role: Role
    token: SecretStr

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value()
        if len(text) < LEAST_TOKEN_LENGTH or not all("!" <= letter <= "~" for letter in text):
            raise ValueError(
                f"it needs {LEAST_TOKEN_LENGTH} or more ASCII characters and no spaces; "
                "`openssl rand -hex 24` makes one"
            )
        return token


class Console(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8080, ge=0, le=65_535)
    users: dict[Annotated[str, Field(min_length=1, max_length=64)], User] = {}
    certificate: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({user.token for user in self.users.values()}) < len(self.users):
            raise ValueError("two users share a token, so the record could not tell them apart")
        if "gridwarden" in self.users:
            raise ValueError("gridwarden is the service's own name in the record, not a user's")
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")
        return self
