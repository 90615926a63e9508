import colorsys
import os
import shutil
import sys
from tempfile import TemporaryDirectory

import fsspec
import hooks
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import bregdask as bd
from bregdask import InputError
from bregdask._preprocess.textures.wavelets import subbands

# From the dtcwt package, version 0.14, for `pattern()`: three levels of six subbands.
ENERGY = 1e-12 * np.array(
    [
        [39328937171, 43579437848, 64855174606, 57770200398, 38317705023, 34589723331],
        [32870760357, 48206420882, 39268756422, 33066647656, 39207426801, 42300081156],
        [14573521529, 45668832980, 24845072689, 45904409363, 27942377657, 14181595879],
    ]
)
VARIANCE = 1e-12 * np.array(
    [
        [8068086673, 12815413026, 14751763171, 15854732040, 10749004982, 8056112567],
        [8385167301, 11385258015, 7471469592, 6293272797, 6464682877, 13229546789],
        [3141371899, 5953614397, 4566481351, 9590832490, 7439143628, 4003215431],
    ]
)


def pattern():
    r, c = np.mgrid[:32, :48]
    return (3 * r * r + 7 * c + r * c) % 23 / 22


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def save(folder, name, image, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(folder / name, **options)


def read(folder, levels=3, bins=16):
    return bd.textures(folder, levels=levels, bins=bins)


def fingerprint(folder):
    with TemporaryDirectory() as out:
        return bd.textures(folder, out=f"{out}/f.zarr").attrs["fingerprint"]


def test_transform_matches_the_dtcwt_package():
    levels = [np.abs(level) for level in subbands(pattern(), 3)]
    assert [level.shape for level in levels] == [(6, 16, 24), (6, 8, 12), (6, 4, 6)]
    assert_allclose([(level**2).mean(axis=(1, 2)) for level in levels], ENERGY, rtol=1e-9)
    assert_allclose([level.var(axis=(1, 2)) for level in levels], VARIANCE, rtol=1e-9)


@pytest.mark.parametrize("angle", [15, 45, 75, -75, -45, -15])
def test_each_subband_answers_to_stripes_at_its_angle(tmp_path, angle):
    row, column = np.mgrid[:132, :140]
    across = row * np.cos(np.radians(angle)) + column * np.sin(np.radians(angle))
    save(tmp_path, "a/x.tif", np.float32(0.5 + np.cos(1.3 * across) / 2))
    energies = read(tmp_path)["features"][0].to_series().filter(regex="top-left level 2.*energy")
    assert energies.idxmax() == f"top-left level 2 {angle:+} energy"


def test_each_quarter_is_transformed_on_its_own(tmp_path):
    image = np.zeros((64, 96), np.float32)
    image[:32, 48:] = pattern()
    save(tmp_path, "a/x.tif", image)
    features = read(tmp_path)["features"][0]
    expected = np.zeros((4, 3, 6, 2))
    expected[1] = np.stack([ENERGY, VARIANCE], axis=-1)
    assert_allclose(features[:144], expected.ravel(), rtol=1e-6)
    assert features.sel(feature="top-right level 2 -75 variance") == pytest.approx(VARIANCE[1][3])


@pytest.mark.parametrize("bins", [1, 7, 16])
def test_histograms_match_colorsys(tmp_path, bins):
    image = noise(30, 20, 3)
    image[0, :5] = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 9, 9), (128, 64, 64)]
    save(tmp_path, "a/x.png", image)
    hsv = np.array([colorsys.rgb_to_hsv(*colour) for colour in image.reshape(-1, 3) / 255])
    on_edges_go_up = np.minimum(hsv + 1e-12, 1)
    expected = [np.histogram(channel, bins, (0, 1))[0] / 600 for channel in on_edges_go_up.T]
    assert_array_equal(read(tmp_path, 1, bins)["features"][0, 48:], np.ravel(expected))


def test_every_way_to_save_a_picture_gives_the_same_features(tmp_path):
    grey = noise(21, 34)
    plain, deep = Image.fromarray(grey), grey.astype(np.uint16) * 257
    for mode in ("L", "LA", "RGB", "RGBA"):
        save(tmp_path, f"a/{mode}.png", plain.convert(mode))
    for suffix in ("bmp", "gif", "pgm", "TIFF", "jp2"):
        save(tmp_path, f"a/x.{suffix}", plain)
    for suffix in ("png", "pgm", "tif"):
        save(tmp_path, f"a/deep.{suffix}", deep)
    save(tmp_path, "a/big-endian.tif", deep.astype(">u2"))
    save(tmp_path, "a/ink.tif", plain.convert("CMYK"))
    save(tmp_path, "a/no-suffix", plain, format="PNG")
    palette = Image.fromarray(255 - grey)
    palette.putpalette(np.arange(255, -1, -1, np.int16).repeat(3).astype(np.uint8).tobytes())
    save(tmp_path, "a/palette.png", palette, transparency=b"\x80\x40")
    turned = Image.Exif()
    turned[0x0112] = 6
    save(tmp_path, "a/turned.png", np.rot90(grey), exif=turned)
    features = read(tmp_path)["features"].values
    assert_array_equal(features, np.tile(features[0], (17, 1)))


def test_any_size_works_at_any_depth(tmp_path):
    for rows, columns in [(1, 1), (1, 9), (2, 3), (7, 1), (13, 50), (600, 451)]:
        save(tmp_path, f"a/{rows}x{columns}.bmp", noise(rows, columns, 3))
    features = read(tmp_path, levels=8)["features"].values
    assert features.shape == (6, 8 * 48 + 48)
    assert np.isfinite(features).all()
    assert_allclose(features[:, -48:].sum(axis=1), 3)


def test_ids_labels_and_what_is_passed_over(tmp_path, caplog):
    folder = tmp_path / "images [1]"
    for name in ("007/b.png", "007/deeper/a*.png", "é/a.jpg", "cover.png", ".cache/x.png"):
        save(folder, name, noise(8, 8))
    save(tmp_path, "elsewhere/x.png", noise(8, 8))
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "é/link.png").symlink_to(tmp_path / "elsewhere/x.png")
    for name in ("007/notes.txt", "007/._b.png", "é/Thumbs.db"):
        (folder / name).write_text("BMW paint samples")
    with caplog.at_level("INFO", "bregdask"):
        features = read(f"{folder}/")
    assert hooks.textures_unread(folder)["features"].chunks
    ids = ["007/b.png", "007/deeper/a*.png", "linked/x.png", "é/a.jpg", "é/link.png"]
    assert features["sample"].values.tolist() == ids
    assert features["label"].values.tolist() == ["007", "007", "linked", "é", "é"]
    assert np.isfinite(features["features"].values).all()
    assert "'007/notes.txt', 'cover.png', 'é/Thumbs.db'" in caplog.text


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "gif", "webp"])
@pytest.mark.parametrize("kept", [0, 20, 900])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_image_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"a/bad.{suffix}"
    save(tmp_path, path, noise(64, 64, 3))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"a/bad.{suffix} is damaged"):
        read(tmp_path)


@pytest.mark.parametrize("side", [8_000, 50_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/huge.pgm").write_text(f"P5 {side} {side} 255\n")
    with pytest.raises(InputError, match=r"huge\.pgm .* limit of 50,000,000 pixels"):
        read(tmp_path)


@pytest.mark.parametrize("value", [np.float32(255), np.float32("nan"), np.int32(-1)])
def test_values_of_unknown_range_are_refused(tmp_path, value):
    save(tmp_path, "a/x.tif", np.full((4, 4), value))
    with pytest.raises(InputError, match=r"a/x\.tif has values .* Rescale"):
        read(tmp_path)


def test_a_folder_without_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        read(tmp_path / "missing")
    save(tmp_path, "x.png", noise(4, 4))
    with pytest.raises(InputError, match="no sub-folder with an image"):
        read(tmp_path)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/gone.png").symlink_to(tmp_path / "missing")
    with pytest.raises(InputError, match=r"gone\.png cannot be read"):
        read(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not allow such a name")
def test_a_name_that_is_not_text_is_refused(tmp_path):
    save(tmp_path, os.fsdecode(b"a/caf\xe9.png"), noise(4, 4))
    with pytest.raises(InputError, match=r"a/caf.*Rename"):
        read(tmp_path)


def test_fingerprint_follows_names_and_bytes_alone(tmp_path):
    folder = tmp_path / "one"
    save(folder, "a/x.png", noise(4, 4))
    first = fingerprint(folder)
    (folder / "a/notes.txt").write_text("new")
    assert fingerprint(shutil.copytree(folder, tmp_path / "two")) == first
    (folder / "a").rename(folder / "b")
    renamed = fingerprint(folder)
    save(folder, "b/x.png", noise(4, 5))
    assert len({first, renamed, fingerprint(folder)}) == 3


def test_a_url_reads_like_a_folder(tmp_path):
    for number in range(20):
        save(tmp_path, f"{number % 2}/{number}.png", noise(5 + number, 9))
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), "/textures", recursive=True)
    try:
        assert read("memory://textures").identical(read(tmp_path))
    finally:
        memory.rm("/textures", recursive=True)
