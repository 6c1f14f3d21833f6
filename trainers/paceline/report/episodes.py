"""Episodes as the data that `episodes.js` steps through."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from paceline.data.playthrough import Playthrough
from paceline.data.rays import RayLayout, ray_layout
from paceline.report.maps import MapGrid, picture_address
from paceline_envs.specs import SensorSpec, plain_name, stacked_frames

PAGE_BYTES = 8_000_000
MOST_FRAMES = 1001
TRIAL_FRAMES = 8
LONGEST_SIDE = 128
LARGEST_PNG = 3000  # beyond this a JPEG is tried
MOST_VALUES = 400  # of one sensor
MOST_CHOICES = 24  # in a branch that is drawn choice by choice
PALETTE = np.array(
    [(59, 125, 237), (236, 122, 28), (22, 163, 127), (214, 73, 154), (143, 102, 224), (194, 160, 8), (34, 179, 209)]
)
CLOSES = {"ended": "It ends", "time limit": "It runs out of time", "unfinished": "It is cut short"}


class ShownEpisode(NamedTuple):
    key: str  # unique in the page, and fit for a file's name
    label: str
    episode: Playthrough
    series: Mapping[str, np.ndarray] = {}  # more values to plot, with one for each frame
    grid: MapGrid | None = None
    ground: str = ""  # a layer to draw under its path
    if_too_large: str = ""  # how to get a `.demo` that the page has no room for


def viewer_assets() -> str:
    """Once in a page, after its viewers."""
    style, script = (files("paceline.report").joinpath(f"episodes.{kind}").read_text("utf-8") for kind in ("css", "js"))
    return f"<style>{style}</style><script>{script}</script>"


def watch_button(key: str) -> str:
    return f'<button class="watch" data-watch="{escape(key)}">Watch an episode</button>'


def episode_viewer(shown: Sequence[ShownEpisode], bytes_each: int, first: str | None = None) -> str:
    """It opens at the episode whose key is `first`."""
    tabs = "".join(
        f'<button data-key="{escape(each.key)}" aria-pressed="{str(each.key == first).lower()}">{escape(each.label)} '
        f"<small>return {each.episode.total:.3g}</small></button>"
        for each in shown
    )
    data = "".join(
        f'<script type="application/json">{_fitted(each, _layouts(each.episode, shown), bytes_each)}</script>'
        for each in shown
    )
    return f'<div class="card viewer"><div class="tabs">{tabs}</div><div class="stage"></div>{data}</div>'


def _layouts(episode: Playthrough, shown: Sequence[ShownEpisode]) -> list[RayLayout | None]:
    alike = [each.episode.observations for each in shown if each.episode.spec == episode.spec]
    return [
        ray_layout(sensor, np.concatenate(parts)) if sensor.kind == "vector" else None
        for sensor, parts in zip(episode.spec.sensors, zip(*alike))
    ]


def _fitted(shown: ShownEpisode, layouts: Sequence[RayLayout | None], most_bytes: int) -> str:
    """JSON with as many frames as fit."""
    demo = _demo(shown, most_bytes // 3)

    def encoded(count: int) -> str:
        plain = _plain(shown, layouts, _chosen_frames(len(shown.episode.frames), count))
        return json.dumps(plain | demo, separators=(",", ":")).replace("<", "\\u003c")

    least = len(encoded(2))
    frame_bytes = max(1, len(encoded(2 + TRIAL_FRAMES)) - least) / TRIAL_FRAMES
    count = int(np.clip((most_bytes - least) / frame_bytes, 2, min(MOST_FRAMES, len(shown.episode.frames))))
    while len(text := encoded(count)) > most_bytes and count > 2:
        count = max(2, count * 3 // 4)
    return text


def _chosen_frames(frames: int, count: int) -> np.ndarray:
    """The end step by step, and the rest evenly."""
    if count >= frames:
        return np.arange(frames)
    end = np.arange(frames - count // 2, frames)
    return np.concatenate([np.linspace(0, end[0], count - len(end), endpoint=False).astype(np.int64), end])


def _demo(shown: ShownEpisode, most_bytes: int) -> dict[str, str]:
    episode = shown.episode
    is_hopeless = sum(values.nbytes for values in episode.observations) > 20 * most_bytes
    if episode.unbroken == len(episode.rows) and not is_hopeless:
        demo = base64.b64encode(gzip.compress(episode.to_demo(shown.key), mtime=0)).decode()
        if len(demo) <= most_bytes:
            return {"demo": demo}
    return {"demoHint": shown.if_too_large}


def _plain(shown: ShownEpisode, layouts: Sequence[RayLayout | None], frames: np.ndarray) -> dict[str, Any]:
    episode = shown.episode
    rows = episode.frames[frames]
    deciding = rows[:-1]
    continuous, discrete = episode.actions
    branches = episode.spec.actions.branches
    masks = np.split(episode.allowed[deciding], np.cumsum(branches)[:-1], axis=1)
    series = {"Reward so far": episode.rewards.cumsum()[rows], "Reward": episode.rewards[rows]}
    series |= {title: values[frames] for title, values in shown.series.items()}
    sensors = zip(episode.spec.sensors, episode.observations, layouts)
    ending = CLOSES.get(episode.close)
    plain = {
        "summary": f"{ending} at step {episode.decisions:,}, with a return of {episode.total:.4g}.",
        "steps": rows.tolist(),
        "series": [[title, _rounded(values)] for title, values in series.items()],
        "continuous": _rounded(continuous[deciding].T[:MOST_VALUES]),
        "branches": [
            {
                "size": size,
                "taken": taken.tolist(),
                "allowed": mask.astype(int).tolist() if size <= MOST_CHOICES else None,
            }
            for size, taken, mask in zip(branches, discrete[deciding].T, masks)
        ],
        "sensors": [_sensor(sensor, values[frames], layout) for sensor, values, layout in sensors if values.size],
    }
    if shown.grid:
        path = shown.grid.drawn(episode.places[rows]).tolist()
        plain["map"] = {"view": shown.grid.view.tolist(), "ground": shown.ground, "path": path}
    return plain


def _sensor(sensor: SensorSpec, values: np.ndarray, layout: RayLayout | None) -> dict[str, Any]:
    name = plain_name(sensor.name) or "Sensor"
    if layout:
        rays = layout.rays(values)
        flags = rays[..., :-1]
        hits = np.where(flags.any(-1), flags.argmax(-1), -1)  # -1 is something with no tag, and `tags` a miss
        found = {"tags": layout.width - 2, "hits": hits.tolist(), "frames": _rounded(rays[..., -1])}
        return {"name": name, "kind": "rays", **found}
    if sensor.kind == "entities":
        most = max(1, MOST_VALUES // sensor.shape[1])
        return {"name": name, "kind": "entities", "frames": [_rounded(rows[rows.any(1)][:most]) for rows in values]}
    newest = values[:, -max(1, sensor.shape[0] // max(1, stacked_frames(sensor.name))) :]
    if sensor.kind == "image":
        return {"name": name, "kind": "image", "frames": _pictures(newest)}
    return {"name": name, "kind": "vector", "frames": _rounded(newest[:, :MOST_VALUES])}


def _pictures(images: np.ndarray) -> list[str]:
    """One or three channels are grey or colour. With any other number, a cell has the colour of its strongest."""
    skip = -(-max(images.shape[2:]) // LONGEST_SIDE)
    images = images[:, :, ::skip, ::skip]
    low, high = (0, 255) if images.dtype == np.uint8 else (min(0, images.min()), max(1, images.max()))
    addresses = []
    for image in images:
        shares = (image.transpose(1, 2, 0).astype(np.float32) - low) / (high - low)
        if len(image) in (1, 3):
            colors = 255 * np.broadcast_to(shares, (*shares.shape[:2], 3))
        else:
            colors = PALETTE[shares.argmax(2) % len(PALETTE)] * shares.max(2, keepdims=True)
        pixels = np.ascontiguousarray(np.rint(colors), np.uint8)
        address = picture_address(pixels)
        addresses.append(
            min(address, picture_address(pixels, "jpeg"), key=len) if len(address) > LARGEST_PNG else address
        )
    return addresses


def _rounded(values: np.ndarray) -> list[Any]:
    """Nested lists, with four digits."""
    if values.ndim > 1:
        return [_rounded(row) for row in values]
    numbers = (float(f"{value:.4g}") for value in np.nan_to_num(values, posinf=0, neginf=0).tolist())
    return [int(number) if number.is_integer() and abs(number) < 1e6 else number for number in numbers]
