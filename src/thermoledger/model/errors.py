"""The error that users see."""


class ThermoledgerError(Exception):
    """A refusal. Its message names the cause (file, line or key) and, where known, the fix."""


class UnknownRecordError(ThermoledgerError):
    """No incident or maintenance record has the id that was given."""


def cause_of(error: Exception) -> str:
    """To go inside a sentence. An error that nobody foresaw is shown with its type."""
    return str(error).rstrip(".") if isinstance(error, ThermoledgerError) else repr(error)
