"""Opens a run's page and a comparison's in Chromium, sorts and filters them, and compiles the LaTeX table.

python benchmarks/pages.py    (needs chromium and pdflatex on the PATH; the data is synthetic)
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import visionkit
from visionkit.saliency import synthetic

NAMES = {"GT": r"a_b & 5% \input{x} $^", "depth": "<img src=x onerror=alert(1)>"}


def check_ranking(page: Page) -> None:
    def column(name: str) -> list[str]:
        position = page.locator(".sortable th").all_inner_texts().index(name) + 1
        return page.locator(f".sortable tbody tr:visible td:nth-child({position})").all_inner_texts()

    errors = sorted(map(float, column("mae")))
    page.get_by_role("button", name="mae").click()
    assert [*map(float, column("mae"))] == errors[::-1]
    page.get_by_role("button", name="mae").click()
    assert [*map(float, column("mae"))] == errors
    page.get_by_label("Filter").fill("rank<4")
    assert sorted(column("rank")) == ["1", "2", "3"]
    page.get_by_label("Filter").fill("TEST_0007")
    assert len(column("rank")) == 1


def main(work: Path) -> None:
    synthetic.generate(work / "data", {"test": 12})
    for kind, name in NAMES.items():
        maps = shutil.copytree(work / "data/test" / kind, work / f"maps_{len(name)}")
        run = visionkit.score(predictions=maps, labels=work / "data", name=name, output=work / "runs" / kind)
    report = visionkit.report(runs=work / "runs", output=work / "report")
    with sync_playwright() as playwright:
        page, complaints = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        for folder in (report.dir, run.dir):
            page.goto((folder / "report.html").as_uri())
            assert NAMES["depth"] in page.locator("body").inner_text()
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        check_ranking(page)
        assert not complaints, complaints
    document = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    subprocess.run(["pdflatex", "-halt-on-error", document], cwd=report.dir, check=True, capture_output=True)
    print("The pages and the table pass.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
