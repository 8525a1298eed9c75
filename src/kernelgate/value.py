"""The base of all that a record or a reply holds."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from kernelgate.credentials import redact

# The fields that may quote what a user's code raised or printed.
_FREE_TEXT = ("message", "reason", "truth_reason", "text", "metadata", "faults")


class Value(BaseModel):
    model_config = ConfigDict(frozen=True)

    def redacted(self) -> Self:
        """For one made by a process that was not given the secrets, and so cannot mask them."""
        return self.model_validate(self.model_dump())

    @field_validator(*_FREE_TEXT, check_fields=False)
    @classmethod
    def _masked(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cls._masked(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(cls._masked, value))
        return redact(value) if value and isinstance(value, str) else value
