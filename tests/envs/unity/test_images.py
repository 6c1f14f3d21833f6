import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from paceline_envs.errors import PacelineError
from paceline_envs.unity import images
from support.unity_game import CHANNELS_FIRST, CHANNELS_LAST, agent, decode, observation, png

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 5, 7), np.uint8)


def camera(channels, data, mapping=()):
    return observation((channels, 5, 7), png=data, properties=CHANNELS_FIRST, mapping=mapping)


def seen(sensor, **options):
    steps = decode([agent(0, sensor), agent(1, sensor)], **options)
    (values,), (spec,) = steps.observations, steps.spec.sensors
    assert (spec.kind, spec.shape, spec.dtype) == ("image", values.shape[1:], values.dtype)
    np.testing.assert_array_equal(values[0], values[1])
    return values[0]


def hand_made_png(chunks, width=7, height=5, interlaced=False):
    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in [header, *chunks, (b"IEND", b"")]
    )


def scanlines(pixels):
    return b"".join(b"\0" + row.tobytes() for row in pixels.transpose(1, 2, 0) if row.size)


def test_a_png_stays_bytes_with_channels_first():
    values = seen(camera(3, png(PIXELS[:3])))
    assert values.dtype == np.uint8
    np.testing.assert_array_equal(values, PIXELS[:3])


@pytest.mark.parametrize(("properties", "package"), [(CHANNELS_LAST, "3.0.0"), ((), "2.0.1"), ((), "unknown")])
def test_a_channels_last_shape_is_turned_round(properties, package):
    sensor = observation((5, 7, 3), png=png(PIXELS[:3]), properties=properties)
    np.testing.assert_array_equal(seen(sensor, package=package), PIXELS[:3])


def test_pngs_end_to_end_give_their_first_planes():
    np.testing.assert_array_equal(seen(camera(4, png(PIXELS[:3]) + png(PIXELS[3:6]))), PIXELS[:4])


def test_one_channel_is_the_mean_of_the_colours():
    np.testing.assert_array_equal(seen(camera(1, png(PIXELS[:3])))[0], np.rint(PIXELS[:3].mean(0)))


def test_a_mapping_averages_moves_and_drops_planes():
    values = seen(camera(3, png(PIXELS[:3]) + png(PIXELS[3:6]), mapping=(2, 2, 2, 1, -1, 0)))
    np.testing.assert_array_equal(values, [PIXELS[5], PIXELS[3], np.rint(PIXELS[:3].mean(0))])


def test_a_stack_whose_black_filler_is_too_short_keeps_the_newest_frame_last():
    data = png(np.zeros_like(PIXELS[:3])) + png(PIXELS[:3]) + png(PIXELS[3:6])
    values = seen(camera(8, data, mapping=(0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1)))
    np.testing.assert_array_equal(values, np.concatenate([np.zeros_like(PIXELS[:4]), PIXELS[:4]]))


def test_alpha_grey_and_deep_grey_files():
    np.testing.assert_array_equal(seen(camera(3, png(PIXELS[:4]))), PIXELS[:3])
    np.testing.assert_array_equal(seen(camera(1, png(PIXELS[:1]))), PIXELS[:1])
    np.testing.assert_array_equal(seen(camera(1, png(PIXELS[:1].astype(np.uint16) * 257))), PIXELS[:1])


def test_split_data_and_a_signature_among_the_pixels():
    pixels = PIXELS[:3].transpose(1, 2, 0).copy()
    pixels.reshape(-1)[:8] = list(b"\x89PNG\r\n\x1a\n")
    stream = zlib.compress(scanlines(pixels.transpose(2, 0, 1)), 0)
    data = hand_made_png([(b"tEXt", b"a\0b"), (b"IDAT", stream[:30]), (b"IDAT", stream[30:])])
    assert data.count(b"\x89PNG") == 2
    np.testing.assert_array_equal(seen(camera(6, data * 2)), np.tile(pixels.transpose(2, 0, 1), (2, 1, 1)))


def test_an_interlaced_file():
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    stream = b"".join(scanlines(PIXELS[:3, top::down, left::across]) for top, left, down, across in passes)
    data = hand_made_png([(b"IDAT", zlib.compress(stream))], interlaced=True)
    np.testing.assert_array_equal(seen(camera(3, data)), PIXELS[:3])


@pytest.mark.parametrize(
    ("package", "override", "shape_last", "floats_last"),
    [
        ("2.0.1", "auto", True, True),
        ("3.0.0-exp.1", "auto", False, True),
        ("4.0.0", "auto", False, True),
        ("4.0.1", "auto", False, False),
        ("4.0.0", "chw", False, False),
        ("4.1.0", "hwc", False, True),
    ],
)
def test_float_order_follows_the_package_unless_overridden(package, override, shape_last, floats_last):
    truth = PIXELS[:3].astype(np.float32)
    shape, properties = ((5, 7, 3), CHANNELS_LAST) if shape_last else ((3, 5, 7), CHANNELS_FIRST)
    sensor = observation(shape, truth.transpose(1, 2, 0) if floats_last else truth, properties=properties)
    np.testing.assert_array_equal(seen(sensor, package=package, float_image_order=override), truth)


def test_agents_may_differ_in_compression():
    compressed = agent(0, camera(3, png(PIXELS[:3])))
    plain = agent(1, observation((3, 5, 7), PIXELS[:3] / 255, properties=CHANNELS_FIRST))
    np.testing.assert_array_equal(decode([compressed, plain], package="4.1.0").observations[0], [PIXELS[:3]] * 2)
    np.testing.assert_allclose(
        decode([plain, compressed], package="4.1.0").observations[0], [PIXELS[:3] / 255] * 2, 1e-6
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_encoding_round_trips(channels):
    np.testing.assert_array_equal(seen(camera(channels, images.encode_pngs(PIXELS[:channels]))), PIXELS[:channels])


@pytest.mark.parametrize(
    ("sensor", "complaint"),
    [
        (camera(3, b"GIF89a"), "not a PNG"),
        (camera(3, png(PIXELS[:3])[:-5]), "cut short"),
        (camera(3, hand_made_png([(b"IDAT", zlib.compress(bytes(30))[:-6])])), "cannot be decoded"),
        (camera(4, png(PIXELS[:3])), "channels need 2"),
        (camera(2, png(PIXELS[:3]), mapping=(0, 0, 5)), "mapping"),
        (camera(3, hand_made_png([(b"IDAT", zlib.compress(bytes(10**6)))], 10**5, 10**5)), "100000 by 100000"),
        (observation((3, 10**4, 10**4), png=png(PIXELS[:3]), properties=CHANNELS_FIRST), "over the limit"),
        (observation((3, 4000, 4000), png=png(PIXELS[:3]), properties=CHANNELS_FIRST), "limit of 2048 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_and_oversized_images_are_refused_in_little_memory(sensor, complaint):
    tracemalloc.start()
    try:
        with pytest.raises(PacelineError, match=complaint):
            decode([agent(id, sensor) for id in range(50)])
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()
