"""Writes docs/images: screenshots of the tutorial's reports. It needs `chromium` on the path."""

import base64
import io
import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from PIL import Image

import bregdask as bd

ROOT = Path(__file__).resolve().parent.parent
WIDTH = 960
# Each picture's report, and the first and last of the report's parts that it shows.
PICTURES = {
    "model": ("model", "header", "section:nth-of-type(1) .grid"),
    "candidates": (
        "model",
        "section:nth-last-of-type(2) .grid",
        "section:nth-last-of-type(2) .grid",
    ),
    "map": ("model", "img.map", "img.map"),
    "predictions": ("predictions", "header", "section:nth-of-type(1) .grid"),
}


def write_reports() -> None:
    runpy.run_path(str(ROOT / "examples" / "penguins.py"))
    model = bd.tune(bd.read_features("penguins.csv", id="Bird", label="Sex", infer=True))
    bd.report(model, "model.html")
    bd.report(bd.predict(model, pd.read_csv("new-penguins.csv"), coverage=0.97), "predictions.html")


def write_pictures() -> None:
    chromium = runpy.run_path(str(next((ROOT / "tests").rglob("browser.py"))))["chromium"]
    with chromium("chromium", Path("profile").resolve()) as tab:
        tab.call("Emulation.setScrollbarsHidden", hidden=True)  # A screenshot would drop them.
        for name, (report, *parts) in PICTURES.items():
            tab.visit(Path(f"{report}.html").resolve(), WIDTH)
            first, last = (
                tab.value(f"document.querySelector('{part}').getBoundingClientRect().toJSON()")
                for part in parts
            )
            clip = {
                "x": first["left"] - 8,
                "y": first["top"] - 4,
                "width": first["width"] + 16,
                "height": last["bottom"] - first["top"] + 8,
                "scale": 1,
            }
            shot = tab.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
            picture = Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("RGB")
            small = picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
            small.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        write_reports()
        write_pictures()
