"""Strings, regular expressions, n-grams and image files."""

import io
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxsmith
from tests.support.models import check, model

TEXTS = [
    "",
    "a",
    "A",
    "ab",
    "aB",
    "a\n",
    "a.b",
    "é",
    "É",
    "٣",
    "12",
    "a b",
    "]",
    "-",
    "a{,2}",
    "\v",
]


def strings(*texts):
    return np.array(texts, object)


def matcher(pattern):
    proto = model("(string[n] x) => (bool[n] y) {[match] y = RegexFullMatch(x)}")
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("pattern", pattern))
    return proto


PATTERNS = r"""
    \d+ \w+ \s \S+ [\W\d]+ [^\D] \pL+ \p{Lu} \P{L} [\p{Nd}a]+ \p{^Ll}
    [[:alpha:]]+ [[:^lower:]] []a-]+ [^]a] \Qa.b\E \x{e9} \141 a{,2} a{1,2}?b?
    (?i)é a(?i)b (?i:a)b (?i)a(?-i)b a. (?s)a. a$\n? (?m)a$\n a\z (?U)a+|12
    (?P<first>a)(?<second>b)? \bé a\b.* \B
"""


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_patterns_mean_what_they_mean_in_re2(pattern):
    check(matcher(pattern), {"x": strings(*TEXTS)})


@pytest.mark.parametrize("pattern", ["(a", "a)", "[a", r"(a)\1", "(?=a)a", r"\p{Klingon}", "\\"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(onnxsmith.OnnxsmithError, match="match"):
        onnxsmith.compile(matcher(pattern), target="reference")


def test_half_a_surrogate_pair_is_refused():
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"match.*not valid Unicode"):
        onnxsmith.compile(matcher("a"), target="reference").run({"x": strings("\udc80")})


def test_split_then_concat():
    proto = model("""(string[n] x, string end) => (string[n, ?] y, int64[n] count) {
        parts, count = StringSplit <delimiter = ",", maxsplit = 2> (x)
        y = StringConcat(parts, end)
    }""")
    check(proto, {"x": strings("a,b", "c,,d,e", "f"), "end": np.array("!", object)})


def test_the_rest_after_the_last_split_loses_its_trailing_space():
    graph = "(string[n] x) => (y, count) {y, count = StringSplit <maxsplit = 1> (x)}"
    check(model(graph), {"x": strings(" a b  c  ", "d ", "")})


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_sequences_of_strings_may_be_empty_or_cut_at_run_time(target):
    proto = model("""(string[2,n] x, int64[k] sizes) => (seq(string[]) none, seq(string[]) parts) {
        none = SequenceEmpty <dtype = 8> ()
        parts = SplitToSequence <axis = 1> (x, sizes)
    }""")
    feeds = {"x": strings(["a", "b", "c"], ["d", "e", "f"]), "sizes": np.array([1, 2])}
    check(proto, feeds, target=target)


@pytest.mark.parametrize(
    "attributes",
    [
        'mark = 0, mincharnum = 2, tokenexp = "[a-z]+"',
        'mark = 1, mincharnum = 1, separators = [" ", "[.,]"]',
        'mark = 1, mincharnum = 1, separators = [""]',
        'mark = 0, mincharnum = 1, tokenexp = "."',
        'mark = 0, mincharnum = 1, tokenexp = "a|a c|([0-9])+?|é"',
        'mark = 0, mincharnum = 2, tokenexp = "a c|a.|[a-z]|t,"',
        'mark = 0, mincharnum = 1, tokenexp = "[a-z]*"',
        'mark = 0, mincharnum = 2, separators = ["(,)|,  ", "^a"]',
        'mark = 0, mincharnum = 1, tokenexp = "[a-zA-Z0-9_]+"',
        r'mark = 0, mincharnum = 1, tokenexp = "\\b\\w\\w+\\b"',
        r'mark = 0, mincharnum = 1, tokenexp = "\\S+"',
        r'mark = 0, mincharnum = 1, tokenexp = "[^\\s,-]\\D"',
        r'mark = 0, mincharnum = 2, separators = ["\\s+", "\\."]',
    ],
)
def test_tokenizer(attributes):
    graph = f"""(string[n] x) => (string[n, ?] y) {{
        y = com.microsoft.Tokenizer <pad_value = "#", {attributes}> (x)
    }}"""
    texts = [strings("a cat,  née dog.", "", "12\nab\vc-d"), strings("")]
    check(model(graph, domains={"com.microsoft": 1}), *({"x": x} for x in texts))


@pytest.mark.parametrize("skip", [0, 2])
@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("element", ["int64", "string"])
def test_ngrams_up_to_three_tokens(skip, mode, element):
    pool = [0, 2, *[0, 1, 2, 2, 1, 0], *[0, 1, 2, 0, 1, 0, 2, 2, 2]]
    listed = f"pool_int64s = {pool}"
    if element == "string":
        listed = f"pool_strings = {[str(token) for token in pool]}".replace("'", '"')
    proto = model(f"""({element}[n, c] x) => (float[n, 8] y) {{
        y = TfIdfVectorizer <mode = "{mode}", min_gram_length = 1, max_gram_length = 3, {listed},
            max_skip_count = {skip}, ngram_counts = [0, 2, 8],
            ngram_indexes = [7, 0, 1, 2, 4, 3, 6, 5], weights = {[n / 2 for n in range(1, 9)]}> (x)
    }}""")
    inputs = [np.random.default_rng(0).integers(4, size=(3, length)) for length in (1, 2, 60)]
    check(
        proto, *({"x": x if element == "int64" else x.astype(str).astype(object)} for x in inputs)
    )


def decode(data):
    proto = model("(uint8[n] x) => (uint8[h, w, 3] y) {y = ImageDecoder(x)}")
    compiled = onnxsmith.compile(proto, target="reference")
    return compiled.run({"x": np.frombuffer(data, np.uint8)})[0]


def test_a_deep_grey_image_is_scaled_to_three_channels_of_bytes():
    file = io.BytesIO()
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save(file, "PNG")
    assert decode(file.getvalue()).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_a_broken_image_is_empty():
    assert decode(b"\x89PNG but no more").shape == (0, 0, 3)


def test_without_pillow_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"pip install 'onnxsmith\[images\]'"):
        decode(b"")
