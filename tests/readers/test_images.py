import base64
import colorsys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from readers.writers import read_all, save

import plait as C
from plait.io import Base64ImageDeserializer, ImageDeserializer, MinibatchSource, StreamDef
from plait.io.transforms import color, crop, mean, scale

RGB = np.random.default_rng(0).integers(60, 190, (6, 8, 3)).astype(np.uint8)
PLANES = RGB.transpose(2, 0, 1)[::-1].astype("f")


def streams(*transforms, name="x"):
    return {name: StreamDef("image", transforms=transforms), name + "_class": StreamDef("label", 3)}


def images(*transforms, pixels=RGB, count=1):
    Image.fromarray(pixels).save("a.png")
    source = MinibatchSource(ImageDeserializer(save("map", "a.png\t1\n"), streams(*transforms)), randomize=False)
    return source.next_minibatch(count)[source["x"]].asarray()[:, 0]


@pytest.mark.parametrize(
    "text",
    [
        "a.png\t2\n.../a b.bmp\t0\n",
        "\ufeffa.png\t2.0\t\r\n\r\n a b.bmp 0",
        '5\tall.zip@/inner/a.png\t2\r6\t"a b.bmp"\t0\r',
    ],
)
def test_forms_of_a_map(text):
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(255 - RGB).save("a b.bmp")
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a.png", "inner/a.png")
    found = read_all(C, ImageDeserializer(save("map", text), streams()))
    assert found == {"x": [[PLANES.tolist()], [(255 - PLANES).tolist()]], "x_class": [[[0, 0, 1]], [[1, 0, 0]]]}


@pytest.mark.parametrize("line", ["7\t2\t{}\n", "\ufeff2\t{} \r\n\r\n", "2 {}\r", '"2"\t"{}"\n'])
def test_base64(line):
    Image.fromarray(RGB).save("a.png")
    text = line.format(base64.b64encode(Path("a.png").read_bytes()).decode()) * 2
    found = read_all(C, Base64ImageDeserializer(save("lines", text), streams()))
    assert found == {"x": [[PLANES.tolist()]] * 2, "x_class": [[[0, 0, 1]]] * 2}
    with pytest.raises(C.DataError, match=r"lines:1: .*not Base64"):
        read_all(C, Base64ImageDeserializer(save("lines", "1\t???"), streams()))


def test_cells_may_hold_spaces_and_quotes_and_an_empty_one_shifts_nothing():
    Image.fromarray(RGB).save("a b.png")
    image = base64.b64encode(Path("a b.png").read_bytes()).decode()
    listed = ImageDeserializer(save("map", '"Room ""1""\t2"\t"a b.png"\t"1"\n'), streams())
    encoded = Base64ImageDeserializer(save("lines", f'"Room ""1""\t2"\t2\t{image}\n'), streams(name="y"))
    found = read_all(C, [listed, encoded])
    assert (found["x_class"], found["y_class"]) == ([[[0, 1, 0]]], [[[0, 0, 1]]])
    for line in f"Room 1\t\t{image}", f"1\t\t{image}", f"Room 1\t{image}":
        with pytest.raises(C.DataError, match="lines:1: the class must be a number"):
            read_all(C, Base64ImageDeserializer(save("lines", line), streams()))


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [  # Recorded from OpenCV's resize, which rounds in fixed point.
        ("nearest", [[0, 200, 90], [0, 200, 90], [10, 20, 0], [90, 30, 220]]),
        ("linear", [[67, 40, 200], [33, 171, 100], [34, 205, 54], [70, 130, 77]]),
        ("cubic", [[77, 25, 219], [19, 188, 86], [16, 230, 26], [70, 121, 81]]),
        ("lanczos", [[85, 22, 231], [6, 191, 76], [2, 234, 9], [76, 116, 84]]),
    ],
)
def test_scaling_matches_opencv(interpolation, expected):
    grey = np.array([[0, 200, 40, 90, 255], [10, 20, 250, 0, 60], [90, 30, 130, 220, 5]], np.uint8)
    for pixels in (grey, grey.astype(np.uint16) * 257):
        np.testing.assert_allclose(images(scale(3, 4, 1, interpolation), pixels=pixels)[0, 0], expected, atol=1)


def test_scaling_can_keep_the_proportions():
    assert (images(scale(6, 6, 3, scale_mode="crop"))[0] == PLANES[:, :, 1:7]).all()
    assert (images(scale(8, 8, 3, scale_mode="pad"))[0] == PLANES[:, [0, 0, 1, 2, 3, 4, 5, 5]]).all()
    padded = images(scale(8, 9, 3, scale_mode="pad", pad_value=7))[0]
    assert (padded[:, 1:7] == PLANES).all()
    assert (padded[:, [0, 7, 8]] == 7).all()


def test_fixed_crops():
    assert (images(crop(crop_size=(4, 2)))[0] == PLANES[:, 2:4, 2:6]).all()
    assert (images(crop(side_ratio=(0.5, 1)))[0] == PLANES[:, 1:4, 2:5]).all()
    assert (images(crop(area_ratio=1 / 3))[0] == PLANES[:, 1:5, 2:6]).all()
    assert images(crop(area_ratio=1 / 3, aspect_ratio=0.5))[0].shape in [(3, 2, 5), (3, 5, 2)]
    views = [PLANES[:, y : y + 2, x : x + 2] for y, x in [(0, 0), (0, 6), (4, 0), (4, 6), (2, 3)]]
    assert (images(crop("multiview10", 2), count=10) == [*views, *np.flip(views, -1)]).all()


def test_random_crops_reach_every_place_both_ways_round():
    places = [PLANES[:, y : y + 5, x : x + 5] for y in range(2) for x in range(4)]
    found = images(crop("randomside", side_ratio=0.8), count=150)
    assert {x.tobytes() for x in found} == {x.tobytes() for x in [*places, *np.flip(places, -1)]}


def test_random_transforms_agree_between_streams_threads_and_resumed_runs():
    images()
    steps = crop("randomarea", area_ratio=(0.2, 0.7), jitter_type="uniratio"), scale(4, 4, 3), color(0.2, 0.2, 0.2)
    pair = [ImageDeserializer(save("map", "a.png\t0\n" * 5), streams(*steps, name=name)) for name in "xy"]
    source, other = MinibatchSource(pair), MinibatchSource(pair, multithreaded_deserializer=False)
    first = source.next_minibatch(3)[source["x"]].asarray()
    other.restore_from_checkpoint(source.get_checkpoint_state())
    ours, theirs = source.next_minibatch(7)[source["x"]].asarray(), other.next_minibatch(7)[other["y"]].asarray()
    assert (ours == theirs).all()
    assert len({x.tobytes() for x in [*first, *ours]}) == 10


def test_color():
    shifts = (images(color(brightness_radius=0.2), count=30) - PLANES).reshape(30, -1) / PLANES.mean()
    gains = (images(color(contrast_radius=0.2), count=30) / PLANES).reshape(30, -1) - 1
    hsv = np.vectorize(colorsys.rgb_to_hsv)
    after = np.array([hsv(*x[::-1]) for x in images(color(saturation_radius=0.2), count=30)]).swapaxes(0, 1)
    hue, saturation, value = hsv(*PLANES[::-1])
    np.testing.assert_allclose(after[[0, 2]], [[hue] * 30, [value] * 30], atol=1e-4)
    for draws in (shifts, gains, (after[1] / saturation).reshape(30, -1) - 1):
        assert np.ptp(draws, 1).max() < 1e-4
        assert -0.2 <= draws.min() < -0.1 < 0.1 < draws.max() <= 0.2


def test_mean():
    numbers = " ".join(f"{x:e}" for x in RGB[:, :, ::-1].ravel() - 0.5)
    sizes = "<Channel>3</Channel><Row>6</Row><Col>8</Col>"
    save("mean.xml", f"<opencv_storage>{sizes}<MeanImg><dt>f</dt><data>\n{numbers}</data></MeanImg></opencv_storage>")
    assert (images(mean("mean.xml")) == 0.5).all()
    with pytest.raises(C.ArgumentError, match=r"\(3, 2, 2\), but its mean has \(3, 6, 8\)"):
        images(scale(2, 2, 3), mean("mean.xml"))
    with pytest.raises(C.DataError, match="map is not a mean image"):
        images(mean("map"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gone.png\t0", "gone.png: No such file"),
        ("map\t0", "format is none of"),
        ("cut.png\t0", "cut.png: .*truncated"),
        ("huge.ppm\t0", "above the limit"),
        ("a.png\t3", "from 0 to 2, not '3'"),
        ("a.png", "tab between"),
    ],
)
def test_a_bad_line_is_named_or_skipped(line, words):
    images()
    save("cut.png", Path("a.png").read_bytes()[:90])
    save("huge.ppm", b"P6 9000 9000 255 ")
    deserializer = ImageDeserializer(save("map", f"a.png\t1\n{line}\na.png\t2\n"), streams())
    with pytest.raises(C.DataError, match=f"map:2: .*{words}"):
        read_all(C, deserializer)
    assert read_all(C, deserializer, max_errors=1, trace_level=0)["x_class"] == [[[0, 1, 0]], [[0, 0, 1]]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: crop("middle"),
        lambda: crop(side_ratio=1.5),
        lambda: crop(side_ratio=0.5, area_ratio=0.5),
        lambda: scale(4, 4, 2),
        lambda: color(2),
        lambda: ImageDeserializer("map", {"x": StreamDef("pixels")}),
    ],
)
def test_settings_that_cannot_work(make):
    with pytest.raises(C.ArgumentError):
        make()
