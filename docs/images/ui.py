"""Makes ui.png: `surefoot ui` on a run of a real model.

From the checkout, with Pillow and Chromium installed: python -m docs.images.ui [FILE.db]
A file that already holds the run is used as it is.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from surefoot import Agent, tool
from tests.support.page import chromium, serving

MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
PROMPT = "Where is order A-17, and what is the phone number of its carrier?"


@tool(read_only=True)
def order_status(order_id: str) -> str:
    """Look up an order by its id."""
    return f"Order {order_id} left Leeds with Northline, parcel NL-48213, and arrives on 2027-01-05."


@tool(read_only=True)
def carrier_contact(carrier: str) -> str:
    """Look up the phone number of a carrier by its name."""
    if carrier.lower() != "northline":
        raise LookupError(f"There is no carrier {carrier!r}. The order's status names its carrier.")
    return "Northline: 0113 496 0172"


def record(path):
    agent = Agent(
        MODEL,
        name="support",
        tools=[order_status, carrier_contact],
        store=f"sqlite:///{path}",
        settings={"temperature": 0, "max_tokens": 200},
        max_steps=8,
    )
    result = agent.run_sync(PROMPT, session="ticket-4821")
    print(result.status, result.text, result.interventions)
    assert result.interventions, "This run needed no help. Try another prompt."


def photograph(path):
    with serving(path) as address, chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 700}, device_scale_factor=1.5)
        page.goto(address)
        page.get_by_role("link", name=PROMPT).click()
        page.locator(".change").first.wait_for()
        return Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/runs.db").resolve()
        if not path.exists():
            record(path)
        image = photograph(path).quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
        image.save(Path(__file__).with_suffix(".png"), optimize=True)
