"""What every writer of Prometheus's text format needs."""

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def escaped(label_value: str) -> str:
    return label_value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
