import csv

from lxml import html

from visionkit.reports.pages import Section, chart, write_page
from visionkit.reports.tables import Best, latex, markdown, write_csv

NAMES = ["=SUM(A1)", "<script>alert(1)</script>", r"a|b & 5% \input{x} $_^", "-2+3", "태낭"]


def test_names_stay_text_in_csv(tmp_path):
    write_csv(tmp_path / "t.csv", [{"@name": name, "value": -1.5} for name in NAMES])
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'@name", "'=SUM(A1)", *NAMES[1:3], "'-2+3", "태낭"]
    assert rows[1][1] == "-1.5"


def test_names_stay_text_in_html(tmp_path):
    drawn = chart(NAMES[2], "x", "y", {name: [([0, 1], [0, 1])] for name in [*NAMES, r"$\bad$"]})
    sections = [
        Section(name, [name], [{name: name}], [drawn], [(f'"{name}', "")], {name: {name: ""}}, name) for name in NAMES
    ]
    write_page(tmp_path / "p.html", NAMES[1], sections)
    page = html.fromstring((tmp_path / "p.html").read_bytes())
    assert not page.xpath("//script")
    assert page.xpath("//h2/text()") == page.xpath("//pre/text()") == NAMES
    assert all(source.startswith("data:") for source in page.xpath("//@src"))


def test_names_stay_text_in_latex_and_markdown():
    rows = [{"a_b": NAMES[2], "score": Best("0.9 ± 0.1")}]
    assert (
        r"a\textbar{}b \& 5\% \textbackslash{}input\{x\} \$\_\textasciicircum{} & \textbf{0.9 $\pm$ 0.1} \\"
        in latex(rows).splitlines()
    )
    assert r"F$\beta$ $\Omega$ $\uparrow$" in latex([{"Fβ Ω ↑": 1}])
    assert markdown(rows).splitlines()[2] == r"| a\|b \& 5% \\input{x} \$\_^ | **0.9 ± 0.1** |"
