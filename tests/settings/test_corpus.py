"""Real configs load to the values that mlagents 1.1.0 gives them."""

import json

import jsonschema
import yaml

from paceline.settings.reader import read_settings
from paceline.settings.schema import json_schema
from paceline_envs.errors import PacelineError

# The deliberate differences. One more is that `threaded` is true unless written.
NEWLY_ACCEPTED = {
    "derived_utf16": "UTF-16 is read",
    "unity_branch_elo_curriculum": "elo is a lesson measure",
    "unity_docs_default_settings": "an empty `behaviors` is no behaviours",
}


def configs(corpus):
    folder = corpus / "configs"
    paths = sorted([*folder.glob("official/**/*.yaml"), *folder.glob("users/*.yaml")])
    assert len(paths) > 100
    for path in paths:
        expected = folder / "expected" / path.relative_to(folder).with_suffix(".json")
        yield path, json.loads(expected.read_text(encoding="utf-8"))


def differences(theirs, ours, path=()):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        is_named = path[-1:] in [("behaviors",), ("reward_signals",), ("environment_parameters",)]
        for key in {**theirs, **ours} if is_named else theirs:
            yield from differences(theirs.get(key), ours.get(key), (*path, key))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours)):
            yield from differences(*pair, (*path, index))
    elif theirs != ours and (theirs, ours) != (None, {}):
        yield path, theirs, ours


def wrote_threaded(path, block_path):
    written = yaml.safe_load(path.read_bytes())
    block = written["behaviors"][block_path[1]] if block_path[0] == "behaviors" else {}
    return "threaded" in block or "threaded" in (written.get("default_settings") or {})


def test_values_agree(corpus):
    for path, expected in configs(corpus):
        if "error" not in expected:
            settings = read_settings(path)
            for keys, theirs, ours in differences(expected, settings.as_dict()):
                if (keys[-1], theirs, ours) == ("force", True, False):  # a saved configuration never deletes
                    assert "train_model" in path.read_text(encoding="utf-8")
                    continue
                assert (keys[-1], theirs, ours) == ("threaded", False, True), (path.name, keys)
                assert not wrote_threaded(path, keys)
            assert read_settings(settings.as_dict()) == settings


def test_refusals_agree_and_give_a_line(corpus):
    accepted = set()
    for path, expected in configs(corpus):
        if "error" in expected:
            try:
                read_settings(path)
                accepted.add(path.stem)
            except PacelineError as error:
                assert f"{path.name}, line " in str(error)
    assert accepted == NEWLY_ACCEPTED.keys()


def test_the_schema_accepts_official_and_saved_configs(corpus):
    validator = jsonschema.Draft7Validator(json_schema())
    for path, expected in configs(corpus):
        if "error" not in expected and ("official" in path.parts or path.name.startswith("saved")):
            validator.validate(yaml.safe_load(path.read_bytes()))
