"""How soon `ndcmh browse` is ready and paints its hits, in headless Chromium.

    NDCMH_DATA=... python benchmarks/browse.py [FOLDER] [--screenshots OUT] [--sentence TEXT]

FOLDER is Corel5k's photos by default. Those that the feature cache lacks go through the network.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from harness import heading, memory_bytes, row

# isort: split
from browser import DESKTOP, PHONE, chromium
from pages import Visitor
from services import process

SUBJECTS = ("a tiger", "an old church", "a sailing boat", "two horses", "red flowers")
SETTINGS = ("at sunset", "in the snow", "by the water", "from above")
N_LARGE_PHOTOS = 16
# Resolves to the milliseconds from Enter to the frame after the first row of new hits is decoded.
TIME_NEXT_SEARCH = """() => {
    window.painted = new Promise((resolve) => {
        let pressedAt;
        addEventListener("keydown", (event) => (pressedAt = event.timeStamp), {once: true});
        new MutationObserver(async (_, observer) => {
            observer.disconnect();
            const row = [...document.querySelectorAll(".tile img")].slice(0, 5);
            await Promise.all(row.map((picture) => picture.decode()));
            requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressedAt)));
        }).observe(document.getElementById("results"), {childList: true});
    });
}"""


@contextmanager
def browsing(folder, data_dir):
    """Yield a Visitor of a page that is ready, with the `seconds` to each step of its start."""
    began_at = time.perf_counter()
    arguments = "browse", folder, "--data-dir", data_dir, "--listen", "127.0.0.1:0"
    with process(*arguments) as command:
        site = Visitor(command.first_line.split()[-1])
        site.request("/")
        page_s = time.perf_counter() - began_at
        while not (site.json("/api/status")["collection"] and site.cards(q="a photo", count=1)):
            time.sleep(0.25)
        search_s = time.perf_counter() - began_at
        assert any(line.startswith("Ready") for line in command.stdout)
        site.seconds = page_s, search_s, time.perf_counter() - began_at
        site.memory_bytes = memory_bytes(command.pid, "VmHWM")
        yield site


def starts(name, site):
    row(name, *(f"{each:.1f}" for each in site.seconds), f"{site.memory_bytes / 1e9:.1f}")


def typed_searches(browser, site):
    page = browser.new_page(**DESKTOP)
    page.goto(site.link)
    painted_ms, searched_ms = [], []
    for sentence in ["a first search", *(f"{a} {b}" for b in SETTINGS for a in SUBJECTS)]:
        page.wait_for_timeout(1000)  # as a reader would
        page.fill("#sentence", sentence)
        page.evaluate(TIME_NEXT_SEARCH)
        page.keyboard.press("Enter")
        painted_ms.append(page.evaluate("window.painted"))
        searched_ms.append(float(page.locator("#cost b").first.text_content().split()[0]))
    page.close()
    heading(
        f"{len(painted_ms) - 1} typed searches, all different", "Until", "Median, ms", "Most, ms"
    )
    for name, (_, *times) in [("The fog's hits", searched_ms), ("A row is painted", painted_ms)]:
        row(name, f"{statistics.median(times):.0f}", f"{max(times):.0f}")


def screenshots(browser, site, sentence, out):
    out.mkdir(parents=True, exist_ok=True)
    devices = {"desktop": DESKTOP, "phone": PHONE, "dark": DESKTOP | {"color_scheme": "dark"}}
    for name, device in devices.items():
        with browser.new_page(**device) as page:
            page.goto(site.link)
            page.fill("#sentence", sentence)
            page.keyboard.press("Enter")
            page.wait_for_selector("#cost b")
            page.wait_for_timeout(2000)
            page.screenshot(path=out / f"{name}.png")


def draw_large_photos(folder):
    """Generate 4032 x 3024 JPEG files of smooth colours and grain, as large as a phone's."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 16, (3024, 4032, 1), np.uint8)
    for number in range(N_LARGE_PHOTOS):
        colours = Image.fromarray(rng.integers(0, 240, (30, 40, 3), np.uint8)).resize((4032, 3024))
        pixels = np.asarray(colours).clip(0, 240) + grain
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=92)


def median_ms(function, items):
    times = []
    for item in items:
        began_at = time.perf_counter()
        function(item)
        times.append(time.perf_counter() - began_at)
    return f"{1000 * statistics.median(times):.1f}"


def pillows_thumbnail(file):
    with Image.open(file) as picture:
        picture.thumbnail((480, 360))
        picture.save(io.BytesIO(), "JPEG", quality=85)


def large_thumbnails(scratch):
    folder = scratch / "large"
    draw_large_photos(folder)
    files = list(folder.iterdir())
    with browsing(folder, scratch / "large-index") as site:
        addresses = [card["media"]["thumbnail"] for card in site.cards()]
        size_mb = statistics.mean(file.stat().st_size for file in files) / 1e6
        heading(f"A thumbnail of a generated 12-megapixel JPEG of {size_mb:.1f} MB", "From", "ms")
        row("Pillow's `thumbnail`, without a server", median_ms(pillows_thumbnail, files))
        row("The page, the first time", median_ms(site.request, addresses))
        row("The page, from its cache on disk", median_ms(site.request, addresses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--screenshots", type=Path, help="A folder to write them to.")
    parser.add_argument("--sentence", default="a big cat in the water", help="Their search.")
    options = parser.parse_args()
    folder = options.folder or Path(os.environ["NDCMH_DATA"], "corel5k", "photos")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        with browsing(folder, scratch / "index") as first:
            title = f"Seconds from the command, for {first.json('/api/search')['total']:,} pictures"
        with browsing(folder, scratch / "index") as second, chromium() as browser:
            heading(title, "Run", "The page", "First hits", "Up to date", "Most memory, GB")
            starts("First", first)
            starts("Second", second)
            typed_searches(browser, second)
            if options.screenshots:
                screenshots(browser, second, options.sentence, options.screenshots)
        large_thumbnails(scratch)


if __name__ == "__main__":
    main()
