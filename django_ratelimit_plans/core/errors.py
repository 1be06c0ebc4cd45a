"""The error for a rule that cannot be understood."""


def gettext_noop(message: str) -> str:
    """Marks a message for makemessages; the layers that have Django translate it."""
    return message


class RuleError(ValueError):
    """Keeps its template and values apart, so that forms can show it translated."""

    def __init__(self, template: str, field: str = "", **values: object) -> None:
        self.template = template
        self.field = field
        self.values = {name: str(value)[:120] for name, value in values.items()}
        super().__init__(template % self.values)
