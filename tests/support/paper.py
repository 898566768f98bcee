"""A page as Chromium prints it on A4, read back as pictures."""

import subprocess

import numpy as np

from tests.support.components import require_program

DOTS_PER_INCH = 96
MARGIN_DOTS = 40  # a little less than the pages' own 12 mm


def printed(page, folder):
    """Each sheet of paper as an array of rows, columns and RGB."""
    page.pdf(path=folder / "print.pdf", format="A4")
    command = require_program("pdftoppm"), "-r", str(DOTS_PER_INCH), "print.pdf", "sheet"
    subprocess.run(command, cwd=folder, check=True)
    sheets = []
    for path in sorted(folder.glob("sheet-*.ppm")):
        _, size, _, dots = path.read_bytes().split(b"\n", 3)
        width, height = map(int, size.split())
        sheets.append(np.frombuffer(dots, np.uint8).reshape(height, width, 3).astype(int))
        path.unlink()
    return sheets


def assert_prints_alike_from_light_and_dark(page, url, folder):
    """Returns the sheets, which are white and have nothing in their margins."""
    prints = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.goto(url)
        prints.append(printed(page, folder))
    for light, dark in zip(*prints, strict=True):
        assert np.array_equal(light, dark)
        assert np.median(light) == light[:, -MARGIN_DOTS:].min() == 255
    return prints[0]


def warm_dots(sheet):
    """Where the colour of heat is."""
    return sheet[..., 0] - sheet[..., 2] > 30
