import json

import numpy as np
import pytest

from thermoledger.cli.main import main


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its status, and its JSON, text or refusal."""

    def run(*words):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        return status, json.loads(out) if out.startswith("{") else out or err

    return run


@pytest.fixture
def save_log(tmp_path):
    """Writes a CSV log of one node, with a dict of columns for each GPU."""

    def save(name, *gpus, start_s=1.7e9):
        lines = [",".join(["timestamp", "index", *gpus[0]])]
        for row in range(len(gpus[0]["temperature.gpu"])):
            for index, gpu in enumerate(gpus):
                cells = (v[row] if np.ndim(v) else v for v in gpu.values())
                lines.append(",".join(map(str, [start_s + row, index, *cells])))
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return save
