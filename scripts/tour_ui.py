"""Uses MLflow's UI on a sweep as a person would, in headless Chromium, and takes the README's screenshot.

Needs `pip install playwright`, and `chromium` on the PATH. Other screenshots go to the folder given, if one is.
"""

import os
import re
import shutil
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

import bp_pipelines  # noqa: F401  (for its switches, which keep MLflow from calling out)
from tests.project import Project, family, free_port, wait_for

SWEEP = ["sweep", "optimizer.lr=0.001,0.003,0.01", "model.hidden=[64],[128,64]", "model.activation=relu,tanh"]
SCREENSHOT = Path(__file__).parents[1] / "docs" / "sweep.png"
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def tour(page: Page, address: str, sweep: dict, shots: Path) -> None:
    def show(name: str, into: Path | None = None) -> None:
        page.wait_for_timeout(2500)  # for plots to settle
        page.screenshot(path=into or shots / f"{name}.png")

    expect.set_options(timeout=30_000)
    page.set_default_timeout(20_000)
    best = sweep["best"]

    # Find the sweep, and sort its children.
    page.goto(address)
    expect(page.get_by_text("digits: grid of 12")).to_be_visible()
    page.get_by_role("button", name=re.compile("^Close")).last.click()  # the assistant's panel
    page.get_by_role("gridcell", name="digits: grid of 12").get_by_role("button").click()
    page.get_by_role("button", name="Sort: Created").click()
    page.get_by_text("best_valid_loss", exact=True).click()
    page.get_by_role("button", name=re.compile("^Sort:")).click()
    page.get_by_role("button", name=re.compile("ascending", re.I)).click()
    page.keyboard.press("Escape")
    expect(page.locator('[row-index="0"]').get_by_role("link").first).to_contain_text(f"#{best['trial']} winner")
    show("sorted")

    # Compare the best three.
    for row in (0, 2, 3):  # row 1 is the parent, which has the winner's score
        page.locator(f'[row-index="{row}"] .ag-selection-checkbox').click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 3 Runs")).to_be_visible()
    show("compared")

    # Overlay every trial's curves.
    page.go_back()
    page.get_by_role("radiogroup").locator("label").nth(1).click()
    page.get_by_role("searchbox", name="Search metric charts").fill("loss")
    expect(page.get_by_role("heading", name="valid_loss", exact=True)).to_be_visible()
    show("curves", SCREENSHOT)

    # Open the pictures, and the model.
    runs = address.partition("?")[0]
    pictures = {
        sweep["run_id"]: ("curves", "params", "importances"),
        best["run_id"]: ("convergence", "confusion_matrix"),
    }
    for run_id, names in pictures.items():
        page.goto(f"{runs}/{run_id}/artifacts")
        for name in names:
            page.get_by_text(f"{name}.png", exact=True).first.click()
            expect(page.locator("main img[src^='data:'], main img[src^='blob:']").first).to_be_visible()
        show(names[-1])
    page.goto(f"{runs}/{sweep['run_id']}")
    expect(page.get_by_text(sweep["command"])).to_be_visible()
    show("parent")
    page.get_by_role("link", name="model", exact=True).first.click()
    expect(page.get_by_text(best["model_uri"].removeprefix("models:/")).first).to_be_visible()
    show("model")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        project, port = Project(Path(folder)), free_port()
        sweep, server = project.json(*SWEEP), project.start("ui", "--port", port)

        def is_up() -> object:
            with suppress(OSError):
                return urllib.request.urlopen(f"http://127.0.0.1:{port}/health")

        try:
            wait_for(is_up)
            address = next(line for line in server.stdout if line.startswith("http")).strip()
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=OFFLINE, chromium_sandbox=os.geteuid() != 0
            )
            page = browser.new_page(viewport={"width": 1500, "height": 900})
            tour(page, address, sweep, Path(sys.argv[1] if sys.argv[1:] else folder))
        finally:
            for process in (*family(server), server):
                process.kill()


if __name__ == "__main__":
    main()
