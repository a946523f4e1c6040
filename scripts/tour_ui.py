"""Uses MLflow's UI in headless Chromium, as a colleague who never saw the terminal would, and checks what it shows.

It also takes the README's screenshot. The other screenshots go to the folder given, if one is.
It needs `pip install playwright`, and `chromium` on the PATH.
"""

import os
import re
import shutil
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pandas as pd
from playwright.sync_api import Page, expect, sync_playwright

import bp_pipelines  # noqa: F401  (for its switches, which keep MLflow from calling out)
from tests.project import Project, family, free_port, wait_for
from tests.tables import customers

SCREENSHOT = Path(__file__).parents[1] / "docs" / "sweep.png"
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<b>[x](y)</b> *a* `b` www.example.invalid"
SWEEP = [
    *("sweep", "--data", "shop/train.csv", "--target", "churn", "train.epochs=30", "tracking.tags.team=retention"),
    *(
        "model.depth=1,2",
        "model.width=16,64",
        "optimizer.lr=0.003,0.03,1e30",
        "sweep.halving=true",
        "sweep.rungs=[0.4]",
    ),
]
OTHER_SWEEP = ["sweep", "--data", "bank/train.csv", "--target", "churn", "train.epochs=5", "data.seed=1,2"]
RUN = ["train", "--data", f"{'a-long-folder-name-' * 6}/train.csv", "--target", "income", "train.epochs=5"]


class Tour:
    def __init__(self, page: Page, link: str, shots: Path) -> None:
        """`link` is the one that bp printed for the sweep."""
        self.page, self.link, self.runs, self.shots = page, link, link.partition("?")[0], shots
        expect.set_options(timeout=30_000)
        page.set_default_timeout(20_000)

    def shoot(self, name: str, into: Path | None = None) -> None:
        self.page.wait_for_timeout(2000)  # for plots to settle
        self.page.screenshot(path=into or self.shots / f"{name}.png")

    def see(self, *texts: str | re.Pattern[str]) -> None:
        for text in texts:
            expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def open_run(self, run_id: str) -> None:
        self.page.goto("about:blank")
        self.page.goto(f"{self.runs}/{run_id}?workflowType=machine_learning")
        self.unfold(run_id)

    def unfold(self, page_id: str) -> None:
        self.see(page_id, "Description")
        self.page.get_by_text("Show more").first.click()

    def follow(self, name: str) -> None:
        """In this tab, where MLflow would open another."""
        target = self.page.get_by_role("link", name=name, exact=True).first.evaluate("link => link.href")
        self.page.goto("about:blank")
        self.page.goto(target)

    def see_it_all_within_the_screen(self) -> None:
        boxes = [each.bounding_box() for each in self.page.locator("main pre, main table, main p, main li").all()]
        boxes.append(self.page.get_by_text("Experiment ID").bounding_box())
        assert max(box["x"] + box["width"] for box in boxes if box) <= self.page.viewport_size["width"]

    def find_the_best_trials(self, sweep: dict) -> None:
        page, places = self.page, sweep["rankings"][0]["places"]
        page.goto(self.link)
        self.see(f"{len(sweep['trials'])} matching runs")
        page.get_by_role("button", name=re.compile("^Close")).last.click()  # the assistant's panel
        for row, place in enumerate(places):
            expect(page.locator(f'[row-index="{row}"]').get_by_role("link").first).to_contain_text(
                f"#{place['trial']} "
            )
        for key, value in sweep["best"]["varied"].items():
            expect(page.locator(f'[row-index="0"] [col-id*="{key}"]')).to_have_text(str(value))
        self.shoot("trials", SCREENSHOT)

    def compare_them(self) -> None:
        for row in range(3):
            self.page.locator(f'[row-index="{row}"] .ag-selection-checkbox').click()
        self.page.get_by_role("button", name="Compare", exact=True).click()
        self.see("Comparing 3 Runs")
        self.shoot("compared")
        self.page.go_back()
        self.page.get_by_role("radiogroup").locator("label").nth(1).click()
        self.page.get_by_role("searchbox", name="Search metric charts").fill("loss")
        expect(self.page.get_by_role("heading", name="valid_loss", exact=True)).to_be_visible()
        self.shoot("curves")

    def read_the_sweep_and_its_winner(self, sweep: dict) -> None:
        self.open_run(sweep["run_id"])
        self.see("test, linear model", "duplicate training rows", "customer id (identifier", MARKUP, "bp train --data")
        self.see("retention", re.compile(r"shop/train.csv \([0-9a-f]{16}\)"))
        self.see_it_all_within_the_screen()
        self.shoot("sweep")
        self.follow(f"trial {sweep['best']['trial']}")
        self.unfold(sweep["best"]["run_id"])
        self.see("It is the winner", f"bp reproduce {sweep['best']['run_id']}")
        self.shoot("winner")

    def learn_why_others_lost(self, sweep: dict, other_sweep: dict) -> None:
        for status, why in [("pruned", "Pruned after fold 2"), ("diverged", "the learning rate 1e+30 is probably")]:
            self.open_run(next(each["run_id"] for each in sweep["trials"] if each["status"] == status))
            self.see(why, f"The winner is trial {sweep['best']['trial']}")
            self.shoot(status)
        self.open_run(other_sweep["run_id"])
        self.see("There is no winner: the trials were scored on different rows")

    def look_at_the_pictures(self, sweep: dict) -> None:
        pictures = {
            sweep["run_id"]: ("curves", "params", "importances"),
            sweep["best"]["run_id"]: ("convergence", "confusion_matrix", "roc", "columns"),
        }
        for run_id, names in pictures.items():
            self.page.goto(f"{self.runs}/{run_id}/artifacts")
            for name in names:
                self.page.get_by_text(f"{name}.png", exact=True).first.click()
                expect(self.page.locator("main img[src^='data:'], main img[src^='blob:']").first).to_be_visible()
                self.shoot(f"picture of {name}")

    def open_the_model(self, sweep: dict) -> None:
        self.open_run(sweep["run_id"])
        self.follow("shop-train-churn-ensemble")
        self.see(sweep["model_uri"].removeprefix("models:/"), "ensemble_test_auc", "It predicts churn")
        expect(self.page.get_by_role("row", name=re.compile(r"joined\s+date"))).to_be_visible()
        self.shoot("model")

    def tell_runs_apart(self, run: dict) -> None:
        self.open_run(run["run_id"])
        self.see("It was trained with", "test, constant model", "income: regression")
        self.see_it_all_within_the_screen()
        self.shoot("run")
        self.page.goto(f"{self.runs}?workflowType=machine_learning&searchFilter=&orderByKey=attributes.start_time")
        self.see("shop/train.csv → churn: grid of 12", "bank/train.csv → churn: grid of 2")
        self.shoot("all runs")


def write_tables(folder: Path) -> None:
    rows = customers(1200).rename(columns={"city": MARKUP})
    for name in (SWEEP[2], OTHER_SWEEP[2], RUN[2]):
        (folder / name).parent.mkdir()
        pd.concat([rows, rows[: len(name)].replace({"customer id": {"C": "D"}}, regex=True)]).to_csv(
            folder / name, index=False
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        project, port = Project(Path(folder)), free_port()
        write_tables(project.folder)
        run, other_sweep, sweep = (project.json(*command) for command in (RUN, OTHER_SWEEP, SWEEP))
        server = project.start("ui", "--port", port)

        def is_up() -> object:
            with suppress(OSError):
                return urllib.request.urlopen(f"http://127.0.0.1:{port}/health")

        try:
            wait_for(is_up)
            link = next(line for line in server.stdout if line.startswith("http")).strip()
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=OFFLINE, chromium_sandbox=os.geteuid() != 0
            )
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            tour = Tour(page, link, Path(sys.argv[1] if sys.argv[1:] else folder))
            try:
                tour.find_the_best_trials(sweep)
                tour.compare_them()
                tour.read_the_sweep_and_its_winner(sweep)
                tour.learn_why_others_lost(sweep, other_sweep)
                tour.look_at_the_pictures(sweep)
                tour.open_the_model(sweep)
                tour.tell_runs_apart(run)
            finally:
                tour.shoot("last")
        finally:
            for process in (*family(server), server):
                process.kill()


if __name__ == "__main__":
    main()
