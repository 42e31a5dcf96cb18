"""`explain` as IR, LLVM IR, PTX and HTML."""

import html.parser
import pickle
import re

import pytest
import torch

import backends
import framejit
import simulated_gpu
from hook_checks import hooked, repeat


def gate(x):
    wave = x.sin()
    return (wave * 3).cumsum(0) + wave


def called(function, *args):
    fast = framejit.compile(function)
    fast(*args), fast(*args)
    return fast


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_ir_is_that_of_each_trace():
    code = framejit.explain(called(gate, torch.zeros(8)), format="ir")
    assert code.startswith("# gate: trace 0 (entry)\n")
    assert re.findall(r"aten::(\w+)", code) == ["sin", "mul", "cumsum", "add"]


def test_llvm_ir_is_that_of_each_kernel():
    fast = called(lambda x: (x * 3).cumsum(0) - x, torch.zeros(64))
    _, first, second = re.split(r"(?m)^; .*: kernel \d: ", framejit.explain(fast, format="llvm"))
    assert first.startswith("framejit::mul") and "fmul <" in first and "fsub" not in first
    assert second.startswith("framejit::sub") and "fsub <" in second and "fmul" not in second
    assert framejit.explain(fast, format="ptx").endswith("has no CUDA kernels.")


def test_llvm_ir_covers_the_backward_pass_and_the_hook():
    x = torch.zeros(8, requires_grad=True)
    fast = called(torch.tanh, x)
    fast(x).sum().backward()
    assert re.search(r"backward kernel.*\n(.*\n)*define ", framejit.explain(fast, format="llvm"))
    with hooked():
        repeat(gate, x.detach())
    assert "define " in framejit.explain(gate, format="llvm")


@pytest.mark.simulated
def test_ptx_is_what_ran():
    with backends.using(backends.Simulated()):
        fast = called(lambda x: x.softmax(1), torch.randn(5, 1000))
        (ran,) = simulated_gpu.take_ptx()
        assert framejit.explain(fast, format="ptx").partition("\n")[2] == ran
        assert "nvptx64" in framejit.explain(fast, format="llvm")


def test_the_page_draws_each_operator_and_edge():
    page = Page(framejit.explain(called(gate, torch.zeros(8)), format="html"))
    assert page.tags.count("rect") == 4
    assert page.tags.count("path") == 2 * 4  # a line and a head for each use of a result
    assert "wave = x.sin()" in page.text
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_the_page_escapes_the_users_text(tmp_path):
    markup = "<b lang='é'>&lt;"
    source = f'def f(x, d):\n    return x * d["{markup}"] + (d["k"] == "<em>")  # </pre><i>\n'
    file = tmp_path / "<u>.py"
    file.write_text(source, encoding="utf-8")
    names = {}
    exec(compile(source, file, "exec"), names)
    names["f"].__qualname__ = "</title><s>"
    fast = framejit.compile(names["f"])
    for key in ("<em>", "<em>", "<sup>"):
        fast(torch.zeros(2), {markup: torch.ones(2), "k": key})
    report = framejit.explain(fast, format="html")
    page = Page(report)
    assert not {"b", "i", "u", "s", "em", "sup"} & set(page.tags)
    assert all(text in page.text for text in (markup, "</pre><i>", "<u>.py", "</title><s>", "<em>"))
    assert report.isascii()


@pytest.mark.parametrize("form", ["text", "html", "ir", "llvm", "ptx"])
def test_each_format_is_a_plain_string_before_the_first_call_too(form):
    report = framejit.explain(framejit.compile(gate), format=form)
    assert "gate" in report
    assert pickle.loads(pickle.dumps(report)) == report


@pytest.mark.parametrize("form", ["pdf", None, ["text"]])
def test_a_wrong_format_lists_the_valid_ones(form):
    with pytest.raises(ValueError, match="valid values: 'text', 'html', 'ir', 'llvm', 'ptx'"):
        framejit.explain(framejit.compile(gate), format=form)
