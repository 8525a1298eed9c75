"""The base class of the data in records and in workers' replies."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from kernelgate.credentials import redact

# The fields that may quote what a user's code raised or printed.
_FREE_TEXT = ("message", "traceback", "reason", "truth_reason", "text", "metadata", "faults")


class Value(BaseModel):
    """An immutable pydantic model that masks secrets in its free-text fields."""

    model_config = ConfigDict(frozen=True)

    def redacted(self) -> Self:
        """Returns a copy with secrets masked. A worker has no secrets, so it cannot mask them."""
        return self.model_validate(self.model_dump())

    @field_validator(*_FREE_TEXT, check_fields=False)
    @classmethod
    def _masked(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cls._masked(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(cls._masked, value))
        return redact(value) if value and isinstance(value, str) else value
