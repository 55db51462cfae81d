from pathlib import Path

from kmhas.reporting.grid import Best, Grid, to_latex, to_markdown
from tests.standins import kmhas

MARKUP = "<script>alert(1)</script>"


def test_users_text_stays_text_in_every_page():
    rows = (f"{MARKUP} {n},{MARKUP if n % 3 else '=ok'}\n" for n in range(90))
    Path("a.csv").write_text("text,label\n" + "".join(rows))
    data = ("data=files", "data.train=a.csv")
    kmhas("baseline", "-m", "method=nb-bow", *data, "run_dir=runs")
    kmhas("inspect", *data, "output=corpus.html")
    for page in ("runs/nb-bow_files_seed42/report.html", "corpus.html"):
        html = Path(page).read_text("utf-8")
        assert (
            "<script" not in html and "&lt;script&gt;alert(1)" in html and "Content warning" in html
        )
        assert "src=" not in html and "href=" not in html
    assert "<script>" not in Path("runs/nb-bow_files_seed42/report.md").read_text("utf-8")


def test_tables_escape_for_markdown_and_latex():
    grid = Grid("t", ["Model", "F1"], [["a|b_c *d* 5%\\x", Best("0.5 ± 0.1")]])
    assert r"| a\|b_c \*d\* 5%\\x | **0.5 ± 0.1** |" in to_markdown(grid)
    assert r"a|b\_c *d* 5\%\textbackslash{}x & \textbf{0.5 $\pm$ 0.1} \\" in to_latex(grid)


def test_inspect_counts_what_is_there(encoder, capsys):
    Path("a.csv").write_text(
        'text,label\n바보야,"x,y"\n바보야,x\n좋다 뷁 좋다 좋다 좋다,clean\n', encoding="utf-8"
    )
    files = (f"data.{split}=a.csv" for split in ("train", "valid", "test"))
    kmhas(
        "inspect", "data=files", *files, "encoder=auto", f"encoder.source={encoder}", "max_length=8"
    )
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["test", "3", "1", "3", "3", "12", "13"] in lines
    assert ["2", "labels", "3", "(33.3%)", "3.0"] in lines
    assert ["x", "6", "(66.7%)", "3", "3", "3.0", "3.0"] in lines
    assert ["x", "바보야", "(6)"] in lines
    assert ["train", "7.0", "4.8%", "33.3%", "33.3%"] in lines
