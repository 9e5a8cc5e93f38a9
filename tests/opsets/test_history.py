"""The rows against the standard's schemas: no step may be missed."""

import itertools
import re
from collections import defaultdict

import onnx

from onnxsmith.opsets.changes import Reworded, Succeeded, ValuesAdded, ValuesRenamed
from onnxsmith.opsets.history import CHANGES


def steps():
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain in ("", "ai.onnx.ml"):
            versions[schema.domain, schema.name].append(schema)
    for key, schemas in versions.items():
        for old, new in itertools.pairwise(sorted(schemas, key=lambda s: s.since_version)):
            yield (*key, new.since_version), old, new


def signature(schema):
    attributes = {
        name: (a.type, a.required, a.default_value.SerializeToString())
        for name, a in schema.attributes.items()
    }
    options = [[p.option for p in side] for side in (schema.inputs, schema.outputs)]
    return attributes, options, schema.min_input, schema.min_output


def text(schema):
    parts = [*schema.inputs, *schema.outputs, *(a for _, a in sorted(schema.attributes.items()))]
    return "".join("".join([schema.doc or "", *(part.description for part in parts)]).split())


def drops_a_type(old, new):
    pairs = [*zip(old.inputs, new.inputs), *zip(old.outputs, new.outputs)]
    return any(set(before.types) - set(after.types) for before, after in pairs)


def covered(rows):
    return {(row.domain, name, row.since) for row in rows for name in row.operators.split()}


def test_a_step_that_changes_the_signature_has_a_row_that_acts():
    acting = covered(row for row in CHANGES if not isinstance(row, Reworded))
    changed = {key for key, old, new in steps() if signature(old) != signature(new)}
    assert not changed - acting


def test_a_step_that_does_more_than_widen_types_has_a_row():
    changed = {key for key, old, new in steps() if text(old) != text(new) or drops_a_type(old, new)}
    assert not changed - covered(CHANGES)


def quoted_values(schema):
    texts = {k: a.description for k, a in schema.attributes.items() if a.type.name == "STRING"}
    return {name: set(re.findall(r"""['"`](\w+)['"`]""", text)) for name, text in texts.items()}


def test_a_value_that_an_attribute_gains_has_a_row():
    rows = covered(r for r in CHANGES if isinstance(r, ValuesAdded | ValuesRenamed))
    by_code = {("", "Resize", 11)}
    gaining = {
        key
        for key, old, new in steps()
        for name, values in quoted_values(new).items()
        if name in old.attributes and any(v not in old.attributes[name].description for v in values)
    }
    assert ("", "ScatterND", 18) in gaining
    assert not gaining - rows - by_code


def test_every_row_is_about_a_step_that_exists():
    successions = covered(row for row in CHANGES if isinstance(row, Succeeded))
    from_experimental = {("", "MeanVarianceNormalization", 9)}
    assert not covered(CHANGES) - successions - from_experimental - {key for key, _, _ in steps()}
