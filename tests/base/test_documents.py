import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unhaze.base.documents import parse_json, read_yaml, validate
from unhaze.base.errors import InputError
from unhaze.base.info import GraphInfo, ModelInfo
from unhaze.calibration.calibration_file import Calibration
from unhaze.export.manifest import Manifest
from unhaze.runtime.config.settings import Settings
from unhaze.training.config import TrainingConfig


def many(item, count=400):
    return f"[{','.join([item] * count)}]"


def chain(step, count=60):
    return "k0: &k0 {a: 1}\n" + "".join(
        f"k{n + 1}: &k{n + 1} {step.replace('*', f'*k{n}')}\n" for n in range(count)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"a: &a {many('x')}\nb: {many('*a')}", "aliases written out"),
        (f"a: &a {'x' * 16_000}\nb: {many('*a')}", "aliases written out"),
        (chain("{<<: [*, *]}"), "aliases written out|nested"),
        (chain("[*]"), "nested"),
        ("a: &a [*a]", "nested"),
        ("[" * 100_000, "nested"),
        ("%YAML 1.1\n---\na: " + "1:" * 20_000 + "1", "characters"),
    ],
    ids=["values", "characters", "merges", "deep aliases", "a loop", "brackets", "base 60"],
)
def test_yaml_is_measured_by_what_it_becomes(tmp_path, text, cause):
    (path := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_yaml(path)


def test_ordinary_aliases_and_merges_work(tmp_path):
    (path := tmp_path / "c.yaml").write_text("a: &a {b: [1]}\nc: [*a, {<<: *a, d: 2}]")
    assert read_yaml(path)["c"] == [{"b": [1]}, {"b": [1], "d": 2}]


@pytest.mark.parametrize("depth", [40, 100_000])
def test_deep_json_is_refused(depth):
    with pytest.raises(InputError, match="nested"):
        parse_json(ModelInfo, f'{{"config": {{"a": {"[" * depth}{"]" * depth}}}}}', "m.onnx")


def test_a_message_names_only_the_first_faults():
    with pytest.raises(InputError, match=r"and 990 more$") as refusal:
        validate(GraphInfo, {"size": "16x16"} | {f"{n}{'k' * 5000}": 1 for n in range(1000)}, "m")
    assert len(str(refusal.value)) < 2500


def test_a_graph_cannot_declare_a_batch_that_could_not_be_built():
    with pytest.raises(InputError, match="past the limit"):
        validate(GraphInfo, {"size": "16x16", "batch": 10**9}, "m")


YAML_PIECES = st.sampled_from(
    [
        *"[]{},\n'\"|>\t\0",
        "a",
        ": ",
        "- ",
        "? ",
        "&a ",
        "*a",
        "<<: ",
        "1e999",
        "0x",
        "0o9",
        "2026-13-01",
        "  ",
    ]
    + [f"!!{tag} " for tag in ("int", "float", "bool", "binary", "set", "omap", "pairs", "timestamp", "str")]
    + ["%YAML 1.3\n", "---\n", '"\\U99999999"']
)


@settings(max_examples=200)
@given(st.lists(YAML_PIECES, max_size=12).map("".join), st.booleans())
def test_any_yaml_is_read_or_refused_with_a_message(tmp_path_factory, text, as_typed):
    (path := tmp_path_factory.getbasetemp() / "any.yaml").write_text(text)
    try:
        read_yaml(path, as_typed=as_typed)
    except InputError as error:
        assert str(error).startswith(str(path))


VALUES = st.recursive(
    st.sampled_from([None, True, -1, 10**400, 1e308, float("nan"), "", "9" * 400, "1e99", "16x16", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["size", "clear"]), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("kind", [ModelInfo, Manifest, Calibration, TrainingConfig, Settings])
@given(data=st.data())
def test_odd_values_in_every_key_are_refused_with_a_message(kind, data):
    content = {key: data.draw(VALUES) for key in kind.model_fields}
    with pytest.raises(InputError, match=r"^d\.json: "):
        parse_json(kind, json.dumps(content), "d.json")
