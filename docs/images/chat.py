"""Makes chat.png: the real `surefoot chat` in a pseudo-terminal, with a scripted model.

From the checkout, with Pillow and the DejaVu fonts installed: python -m docs.images.chat
"""

import shlex
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tests.support.server import ModelServer, call
from tests.support.terminal import Terminal

PRICES = """\
def total(price, count):
    discount = 0.1 if count > 12 else 0
    return round(price * count * (1 - discount), 2)
"""
TEST = "from prices import total\n\n\ndef test_a_dozen():\n    assert total(2.00, 12) == 21.60\n"
SCRIPT = (
    call("todo", add=["Find the discount rule", "Fix it", "Run the tests"]),
    "I'll read the price code now.",
    call("read_file", path="prices.py"),
    call("edit_file", path="prices.py", old="count > 12", new="count >= 12"),
    call("run_command", command="pytest -q"),
    call("todo", complete=[1, 2, 3]),
    "The discount began at **13** rolls, as `total` tested `count > 12`. A dozen now costs **21.60**.",
)
SIZE, WIDTH, HEIGHT, MARGIN = 20, 12, 24, 24
BACKGROUND = "#16181d"
COLOURS = {
    "default": "#dcdfe4",
    "red": "#f07178",
    "green": "#98c379",
    "brown": "#e5c07b",
    "cyan": "#56b6c2",
    "brightblack": "#7f848e",
}


def record(home):
    (folder := home / "bakery").mkdir()
    (folder / "prices.py").write_text(PRICES)
    (folder / "test_prices.py").write_text(TEST)
    with ModelServer(*SCRIPT) as server:
        arguments = shlex.split(f"chat --model scripted --base-url {server.url}")
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        env = {"SUREFOOT_DATA_DIR": str(home / "data"), "PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        with Terminal(*arguments, cwd=folder, env=env, rows=40, columns=96) as chat:
            chat.type("A dozen rolls should get the discount, but doesn't. Fix it.")
            chat.answer("always edit_file", "y")
            chat.answer("always this command", "a")
            chat.ready()
            chat.see("todos 3/3")
            *rows, status = chat.rows
            return [*rows[: len(chat.screen.history.top) + chat.screen.cursor.y + 2], status]


def draw(rows):
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", SIZE) for weight in ("", "-Bold")]
    image = Image.new("RGB", (len(rows[0]) * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN), BACKGROUND)
    pen = ImageDraw.Draw(image)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            colour = COLOURS.get(cell.fg, COLOURS["default"]) + ("88" if cell.italics else "")
            ink = Image.new("RGBA", (1, 1), BACKGROUND)
            ink.alpha_composite(Image.new("RGBA", (1, 1), colour))
            place = (MARGIN + x * WIDTH, MARGIN + y * HEIGHT)
            pen.text(place, cell.data, ink.getpixel((0, 0))[:3], fonts[cell.bold])
    return image.quantize(48, Image.Quantize.FASTOCTREE)


if __name__ == "__main__":
    import pyte.graphics

    # The emulator knows no faint text, so its flag for italics, which this session lacks, stands in.
    pyte.graphics.TEXT[2] = "+italics"
    with tempfile.TemporaryDirectory() as home:
        draw(record(Path(home))).save(Path(__file__).with_suffix(".png"), optimize=True)
