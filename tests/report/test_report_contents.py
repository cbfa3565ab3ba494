"""What a report says, in both formats."""

import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import onnx
import pytest
from markdown_it import MarkdownIt
from models import graph
from reported_models import HOSTILE, chain, diverging, hostile_model

import onnxwright
from onnxwright._api import reporting

FORMATS = pytest.mark.parametrize("suffix", ["html", "md"])
WASTEFUL = "(float[N, 4] x) => (float[N, 4] y) { i = Identity (x) m = MatMul (i, w) y = Tanh (m) }"


class Shown(HTMLParser):
    """A report as its reader gets it. Markdown is rendered first, with raw HTML allowed."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text("utf-8")
        self.tags, self.pieces, self.drawings, self._open = [], [], [], []
        markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
        self.feed(markdown.render(self.source) if path.suffix == ".md" else self.source)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))
        if tag in ("pre", "head") or ("class", "drawing") in attributes:
            self._open.append(tag)
            self.drawings += [""] * (tag != "head")

    def handle_endtag(self, tag):
        if self._open[-1:] == [tag]:
            self._open.pop()

    def handle_data(self, data):
        if self._open != ["head"]:
            self.pieces.append(data)
            if self._open:
                self.drawings[-1] += f" {data}"


@pytest.fixture
def shown(tmp_path):
    def show(suffix, result, *models, **options):
        onnxwright.report(result, tmp_path / f"report.{suffix}", *models, **options)
        return Shown(tmp_path / f"report.{suffix}")

    return show


@FORMATS
def test_an_optimization(shown, suffix):
    model = graph(WASTEFUL, w=(4, 4))
    result = onnxwright.optimize(model)
    text = shown(suffix, result, model, seconds={"Thinking": 1.5}).text
    rule, count = next(iter(result.rules.items()))
    assert text.startswith("Verified") and "Identity 1 0 -1" in text
    assert re.search(f"{rule} [^\\d]*{count}", text)
    assert "input x f32 [N, 4]" in text and "Thinking 1.50 s" in text
    assert re.search(r"The relative error of \d values?", text)


def test_models_that_were_not_to_be_run_are_not_run_for_the_plot(shown, monkeypatch):
    monkeypatch.setattr(reporting, "verify", lambda *_, **__: pytest.fail("They were run."))
    model = graph(WASTEFUL, w=(4, 4))
    text = shown("md", onnxwright.optimize(model, verify=False), model).text
    assert text.startswith("Not verified") and "Error along" not in text


def test_a_trace_that_is_left_out_or_fails_is_noted(shown, monkeypatch):
    result, changed = onnxwright.optimize(chain(3)), chain(3)
    changed.graph.node[1].op_type = "Neg"
    assert "for the plot did not pass" in shown("md", result, chain(3), changed).text
    monkeypatch.setattr(reporting, "_MOST_NODES_TRACED", 2)
    assert "slow beyond 2 nodes" in shown("md", result, chain(3)).text


@FORMATS
def test_a_real_difference(shown, suffix):
    first, second = chain(6), chain(6)
    second.graph.node[3].op_type = "Softsign"
    report = shown(suffix, onnxwright.verify(first, second, trace=True), first, second)
    assert report.text.startswith("Failed: the first model and the second model differ")
    assert "Softsign 0 1 +1" in report.text and "The largest is" in report.text
    assert re.findall(r"layer\d", report.drawings[0])[-1] == "layer4"
    assert set(re.findall(r"layer\d", report.drawings[0])) == {"layer2", "layer3", "layer4"}


@FORMATS
def test_a_failure_names_its_sides_and_draws_the_place_without_a_model(shown, suffix, tmp_path):
    first, second = chain(6), chain(6)
    second.graph.node[3].op_type = "Softsign"
    paths = tmp_path / "old.onnx", tmp_path / "new.onnx"
    for model, path in zip((first, second), paths):
        onnx.save(model, path)
    report = shown(suffix, onnxwright.verify(*paths))
    assert report.text.startswith("Failed: old.onnx and new.onnx differ")
    assert re.search(r"in old\.onnx and \S+ in new\.onnx", report.text)
    assert "layer3" in report.drawings[0] and "reaches output" in report.drawings[0]


@FORMATS
def test_unchanged_operators_are_folded(shown, suffix):
    model = graph(WASTEFUL, w=(4, 4))
    text = shown(suffix, onnxwright.optimize(model), model).text
    assert "Identity 1 0 -1" in text and "MatMul 1 Tanh 1" in text.replace(",", "")


@FORMATS
@pytest.mark.parametrize("errors", [[0.0], [0.0, 0.0], [1.0], [1e-300, math.inf, math.nan, 1e3]])
def test_the_plot_takes_any_error(shown, suffix, errors):
    result = diverging(len(errors))
    along = [replace(each, error=error) for each, error in zip(result.errors_along, errors)]
    report = shown(suffix, replace(result, errors_along=along))
    assert ("None differs at all" in report.text) == (not any(errors))
    heights = [float(each) for each in re.findall(r' cy="([^"]*)%"', report.source)]
    assert all(0 <= height <= 100 for height in heights)


def test_thinning_the_plot_keeps_the_peak_and_the_first_difference(shown):
    result = diverging(2000)
    result.errors_along[3] = replace(result.errors_along[3], error=7.0)
    source = shown("html", result).source
    assert source.count("<circle") <= 400
    assert "<title>layer3: 7.0e+00" in source and "<title>layer1000: 5.0e-02" in source


@FORMATS
def test_a_library_and_an_export(shown, suffix):
    model = graph(WASTEFUL, w=(4, 4))
    common = vars(onnxwright.optimize(model)) | {"model": None}
    signature = onnxwright.signature(model, dims={"N": 3})
    built = onnxwright.CompileResult(
        **common, signature=signature, cpu="avx2", compiler="gcc 12", tag=""
    )
    text = shown(suffix, built, model, "never-opened.so").text
    assert text.startswith("Verified: the library") and "avx2" in text and "f32 [3, 4]" in text
    outputs = [
        onnxwright.OutputComparison(name="y", compared=True, error=3e-7, tolerance=1e-4),
        onnxwright.OutputComparison(name="z", compared=False, error=0, tolerance=0, reason="NaN."),
    ]
    exported = onnxwright.ExportResult(
        **common | {"verification": replace(common["verification"], outputs=outputs)},
        aten_operators={"aten.linear": 1},
        decomposed={},
        seconds={"capture": 2.0},
        output_errors={"y": 3e-7},
    )
    text = shown(suffix, exported, None, model).text
    assert "aten.linear 1" in text and "capture 2.00 s" in text
    assert all(part in text for part in ("3.0e-07", "Tolerance 1.0e-04", "not compared", "NaN."))


@FORMATS
@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(shown, suffix, name):
    def reports(name):
        model = hostile_model(name)
        result = diverging(2)
        place = {"node": name, "value": name}
        result = replace(
            result,
            reason=name,
            notes=[name],
            runs=[{name: [1]}],
            outputs=[
                onnxwright.OutputComparison(
                    name=name, compared=True, error=1.0, tolerance=1e-4, reason=name
                )
            ],
            first_divergence=replace(result.first_divergence, **place, module=name, operator=name),
            errors_along=[replace(each, **place) for each in result.errors_along],
        )
        return [
            shown(suffix, each, model, title=name) for each in (onnxwright.check(model), result)
        ]

    for hostile, tame in zip(reports(name), reports("n" * len(name))):
        drawn = ("text", "tspan")  # How many lines a box has depends on where a name can break.
        assert [t for t in hostile.tags if t[0] not in drawn] == [
            t for t in tame.tags if t[0] not in drawn
        ]
        assert f"input {name} f32" in hostile.text


def test_markdown_makes_no_link_and_notifies_nobody(shown):
    report = shown(
        "md", onnxwright.CheckResult(findings=[], notes=["@all #12 https://a.b www.c.d"])
    )
    assert not re.search(r"@all|#12|https://|www\.", report.source)
    assert "@all #12 https://a.b www.c.d" in report.text.replace("\u2060", "")


@FORMATS
def test_control_characters_are_spelled(shown, suffix):
    model = hostile_model("a\n# b\x00\x1b\u202e")
    report = shown(suffix, onnxwright.check(model), model, title="\udcff")
    assert report.source.replace("\n", "").isprintable()
    assert r"a\n# b\x00\x1b\u202e" in report.text


def test_drawings_reach_into_functions_and_branches(shown):
    model = graph(
        """(float[2, 4] x, bool c) => (float[2, 4] y) {
            [call] f = local.Bad (x, w)
            y = If (c) <
                then_branch = t () => (float[2, 4] a) { p = Sin (x) [twin] a = MatMul (p, w) },
                else_branch = e () => (float[2, 4] b) { q = Cos (x) [twin] b = MatMul (q, w) }>
        }""",
        domains=["local"],
        functions="""<domain: "local", opset_import: ["" : 18]>
            Bad (i, k) => (o) { e = Exp (i) [inner] o = MatMul (e, k) }""",
        w=(5, 4),
    )
    result = onnxwright.check(model)
    drawings = shown("md", replace(result, findings=result.errors), model).drawings
    assert [re.search("Exp|Sin|Cos", each)[0] for each in drawings] == ["Exp", "Sin", "Cos"]


@FORMATS
def test_thousands_of_findings_make_a_small_report(shown, suffix):
    nodes = " ".join(f"v{i} = Add (x, lost{i})" for i in range(1500))
    model = graph(f"(float[4] x) => (float[4] y) {{ {nodes} [rare] y = MatMul (x, w) }}", w=(5, 4))
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(f"v{i}", 1, [4]) for i in range(1500)
    )
    report = shown(suffix, onnxwright.check(model), model)
    assert report.text.startswith("Failed: 1,501 errors")
    assert len(report.drawings) == {"html": 200, "md": 20}[suffix]
    assert any("rare" in each for each in report.drawings)
    assert len(report.source) < {"html": 10**6, "md": 65_000}[suffix]


def test_what_cannot_be_reported(tmp_path):
    with pytest.raises(onnxwright.UsageError, match="not Signature"):
        onnxwright.report(onnxwright.signature(chain(1)), tmp_path / "r.html")
    with pytest.raises(onnxwright.UsageError, match="Expected a path"):
        onnxwright.report(diverging(2), None)
    assert list(tmp_path.iterdir()) == []
