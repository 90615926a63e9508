from unittest import mock

import fsspec
import hooks
import numpy as np
import pandas as pd
from command_line import cli
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image


def reproduce(*experiment, out, code=0):
    return cli("reproduce", *experiment, "--out", out, "--no-prefect", code=code)


def test_table_1(data, tmp_path):
    text = reproduce("gesture", data / "gesture/a1_raw.csv", out=tmp_path / "new").out
    table = pd.read_csv(tmp_path / "new/table1.csv", index_col="measure")
    assert table["correct"].tolist() == [197, 129, 198, 197]
    assert table.loc["angle-tv", ["worst", "best", "expected"]].tolist() == [14, 201, 151.843]
    assert table["reason"].isna().tolist() == [True, False, True, False]
    reason = table.loc["angle-tv", "reason"]
    assert "99.0% rests on the tie rule. The rows have only 7 distinct normals, so 200" in reason
    assert text.startswith((tmp_path / "new/table1.md").read_text())


def test_table_1_says_when_the_file_is_not_the_papers(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 3)), columns=list("xyz"))
    frame.assign(timestamp=0, phase=["Hold", "Preparation"] * 10).to_csv(
        tmp_path / "a.csv", index=False
    )
    reproduce("gesture", tmp_path / "a.csv", out=tmp_path)
    assert pd.read_csv(tmp_path / "table1.csv")["reason"][:3].str.contains("other data").all()


def test_table_2(data, tmp_path):
    with hooks.few_splits(5):
        text = reproduce("textures", data / "kth-tips", out=tmp_path).out
    table = pd.read_csv(tmp_path / "table2.csv")
    # From an independent pipeline on the dtcwt package: 20 splits at 1 level, then at 3.
    assert_allclose(table["percent"], [96.6, 96.8, 97.2, 96.7, 97.5, 97.6, 97.8, 97.6], atol=2)
    assert (table["std"] > 0).all()
    assert "5 splits of 729 images in 9 classes" in " ".join(text.split())


def test_figures_2_and_3_show_what_the_paper_says(tmp_path):
    with mock.patch.object(Figure, "savefig", autospec=True) as saving:
        reproduce("figures", out=tmp_path)
    circle, line = (
        [np.ptp(axes.lines[0].get_ydata()) for axes in call.args[0].axes[1:]]
        for call in saving.call_args_list[1:]
    )
    euclidean, cosine, angle = circle
    assert euclidean < 1e-12 < 0.01 < min(cosine, angle)
    euclidean, cosine, angle = line
    assert cosine < 1e-12 < 0.01 < min(euclidean, angle)


def test_figures_go_to_any_url():
    text = reproduce("figures", out="memory://figures").out
    memory = fsspec.filesystem("memory")
    for number in (1, 2, 3):
        with memory.open(f"/figures/figure{number}.png") as file:
            assert np.std(np.asarray(Image.open(file))) > 0
        assert f"Figure {number}." in text
    memory.rm("/figures", recursive=True)


def test_an_output_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "taken").write_text("mine")
    assert "Choose another --out" in reproduce("figures", out=tmp_path / "taken", code=2).err
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_figure_of_someone_elses_is_left_alone(tmp_path):
    (tmp_path / "figure1.png").write_bytes(b"mine")
    assert "left alone" in reproduce("figures", out=tmp_path, code=2).err
    assert (tmp_path / "figure1.png").read_bytes() == b"mine"
