"""The error that users see."""


class ThermoledgerError(Exception):
    """A refusal. Its message names the cause (file, line or key) and, where known, the fix."""


class UnknownRecordError(ThermoledgerError):
    """No incident or maintenance record has the id that was given."""
