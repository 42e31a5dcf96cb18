"""What is in the graphs that a custom backend gets, and that running them is as in eager."""

import contextlib
import copy
import gc
import pickle
import re
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

import framejit
from differential import assert_captured, assert_same, observe
from recorder import Recorder

context = {"scale": 1.0}


@torch.library.custom_op("backend_test::attend", mutates_args=["out"])
def attend(q: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(q.cumsum(0) * context["scale"])


@torch.library.custom_op("backend_test::halves", mutates_args=[])
def halves(x: torch.Tensor) -> list[torch.Tensor]:
    return [x[: len(x) // 2] * 2, torch.cat([x, x])]


@halves.register_fake
def _(x):
    return [x.new_empty(x.shape[0] // 2, 4), x.new_empty(2 * x.shape[0], 4)]


library = torch.library.Library("backend_test", "FRAGMENT")
library.define("positives(Tensor x) -> Tensor")
library.impl("positives", lambda x: x[x > 0], "CPU")
library.define("triple(Tensor x) -> Tensor")
library.impl("triple", lambda x: x * 3, "CompositeExplicitAutograd")
torch.library.register_fake("backend_test::triple", torch.empty_like, lib=library)
library.define("upright(Tensor(a) x) -> Tensor(a)")
library.impl("upright", lambda x: x if x.sum() > 0 else -x, "CPU")
library.define("lists(Tensor x) -> (Tensor[], Tensor, Tensor[])")
library.impl("lists", lambda x: ([x * 2], x + 1, [x.sin(), x.sum(0)]), "CompositeExplicitAutograd")


class Traced(Recorder):
    """Compiles with AOTAutograd, which takes the graph's metadata at its word."""

    def __call__(self, gm, example_inputs):
        super().__call__(gm, example_inputs)
        compiled = torch._dynamo.lookup_backend("aot_eager")(gm, example_inputs)

        def run(*args):
            self.runs += 1
            return compiled(*args)

        return run


@pytest.fixture(params=[Recorder, Traced])
def recorder(request):
    return request.param()


def check(fn, backend, calls, **options):
    """Each call's arguments are copied, and compared afterwards as the results are."""
    fast = framejit.compile(fn, backend=backend, fullgraph=True, **options)
    for index, args in enumerate(calls):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        want = observe(fn, *theirs, random_seed=index), theirs, torch.get_rng_state()
        got = observe(fast, *ours, random_seed=index), ours, torch.get_rng_state()
        assert_same(got, want)
    assert_captured()
    return fast


def rows(*lengths):
    return [(torch.randn(length, 4),) for length in lengths]


def placeholders(gm):
    return [node.meta["example_value"] for node in gm.graph.find_nodes(op="placeholder")]


def test_every_node_has_an_example_and_the_users_frames():
    def inner(x):
        with torch.no_grad():
            top = x.max(0).values
        return sum([x, top]).view(x.shape[0] * 2, -1)

    def outer(x):
        return inner(x)

    backend = Recorder()
    check(outer, backend, [(torch.randn(n, 4, requires_grad=True),) for n in (3, 5)], dynamic=True)
    for node in backend.graphs[0].graph.nodes:
        assert "example_value" in node.meta
        functions = [line.rpartition(" in ")[2] for line in node.stack_trace.splitlines()[::2]]
        assert functions == ["outer", "inner"]
    size, _, tensor = placeholders(backend.graphs[0])
    assert isinstance(size, torch.SymInt) and tensor.shape[0] == size
    assert backend.node("view").meta["example_value"].shape[0] == 2 * size
    assert [type(each) for each in backend.inputs[0]] == [torch.SymInt] * 2 + [torch.Tensor]


def test_parameters_are_the_example_inputs():
    model, backend = nn.Linear(4, 2), Recorder()
    check(model, backend, rows(3, 3))
    assert {id(p) for p in model.parameters()} < {id(each) for each in backend.inputs[0]}
    assert not [*backend.graphs[0].parameters()]


def test_placeholders_have_types():
    backend = Recorder()
    check(nn.Linear(4, 2), backend, rows(3, 5), dynamic=True)
    nodes = backend.graphs[0].graph.find_nodes(op="placeholder")
    assert [node.type for node in nodes] == [*map(type, backend.inputs[0])]


def test_backend_may_export_the_graph():
    def backend(gm, inputs):
        return torch.export.export(gm, tuple(inputs)).module()

    check(nn.Linear(4, 2), backend, rows(3, 3))


def test_dynamic_sizes_need_one_graph(recorder):
    def fn(x):
        return torch.cat([x, x[1:]]).reshape(-1) + torch.arange(8 * x.shape[0] - 4)

    check(fn, recorder, rows(5, 7, 9, 4), dynamic=True)
    assert len(recorder.graphs) == 1 and recorder.runs == 3


def test_shape_env_knows_what_the_trace_guarded():
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    backend = Recorder()
    check(lambda x: x + 1 if len(x) > 10 else x, backend, rows(12, 15), dynamic=True)
    assert statically_known_true(placeholders(backend.graphs[0])[0] > 10)


def test_guards_that_the_backend_adds_are_honoured():
    def backend(gm, inputs):
        is_large = bool(inputs[0] > 6)
        compiled_for.append(is_large)

        def run(length, *args):
            assert (length > 6) == is_large
            return gm(length, *args)

        return run

    compiled_for = []
    fast = check(torch.sin, backend, rows(3, 5, 9, 2, 8), dynamic=True)
    assert compiled_for == [False, True]
    assert "s0 > 6" in framejit.explain(fast)


def test_backend_that_fixes_every_size_is_called_a_bounded_number_of_times():
    sizes = []
    with pytest.warns(RuntimeWarning, match="runs without backend"):
        check(
            torch.sin,
            lambda gm, inputs: sizes.append(int(inputs[0])) or gm,
            rows(*range(2, 14)),
            dynamic=True,
        )
    assert sizes == [*range(2, 10)]


def test_numbers_that_vary(recorder):
    scales = [0.5, 1.5, 2.5, -3.0, float("inf"), 0.0]
    calls = [(torch.randn(3), scale, count) for count, scale in enumerate(scales)]
    check(lambda x, scale, count: x * scale + count, recorder, calls, dynamic=True)
    assert len(recorder.graphs) == 1 and recorder.runs == 5


def test_float_that_has_to_be_a_constant(recorder):
    calls = [(torch.randn(3), alpha) for alpha in (0.5, 1.0, 2.5, 0.5)]
    check(lambda x, alpha: x.add(2, alpha=alpha), recorder, calls, dynamic=True)
    assert recorder.runs == 3


@pytest.mark.parametrize("shape", [(), (3,)])
def test_factors_that_vary_need_no_further_compilation(recorder, shape):
    def fn(x, y, f):
        return x.sub(y, alpha=f), x.lerp(y, f), x.addcmul(x, y, value=f)

    calls = [(torch.randn(shape, requires_grad=True), torch.randn(shape), n / 7) for n in range(12)]
    check(fn, recorder, calls)
    assert len(recorder.graphs) <= 3 and recorder.runs == 10


@pytest.mark.parametrize("kind", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_adam_with_a_schedule(recorder, kind):
    ours, theirs = (nn.Parameter(torch.ones(3)) for _ in range(2))
    optimizers = [torch.optim.Adam([each], **kind) for each in (ours, theirs)]
    fast = framejit.compile(optimizers[0].step, backend=recorder)
    for step in range(12):
        ours.grad = theirs.grad = torch.randn(3)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.9**step
        fast()
        optimizers[1].step()
    assert_same(ours, theirs)
    assert recorder.runs > 0
    if "foreach" in kind:
        assert not re.search("number that varies|once if|without the", framejit.explain(fast))


def test_training_with_batch_norm_and_dropout_is_one_graph(recorder):
    layers = [[nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()] for _ in range(2)]
    model = nn.Sequential(nn.Embedding(9, 4), *layers[0], *layers[1])
    twin = copy.deepcopy(model)
    fast = framejit.compile(model, backend=recorder)
    for step in range(3):
        x = torch.randint(9, (6,))
        for each in (fast, twin):
            observe(each, x, random_seed=step)["returned"].square().sum().backward()
    assert_same(model.state_dict(), twin.state_dict())
    assert_same(*([p.grad for p in each.parameters()] for each in (model, twin)))
    assert len(recorder.graphs) == 1 and recorder.runs == 2


def test_lstm_trains_under_aot_autograd():
    lstm, backend = nn.LSTM(4, 3), Traced()
    fast, x = framejit.compile(lstm, backend=backend), torch.randn(2, 1, 4)
    for _ in range(2):
        assert_same(*(torch.autograd.grad(f(x)[0].sum(), lstm.weight_ih_l0) for f in (fast, lstm)))
    assert backend.runs == 1


def test_hook_leaves_the_backend_alone():
    def backend(gm, inputs):
        return lambda *args: gm(*args)

    fast, x = framejit.compile(torch.sin, backend=backend), torch.randn(3)
    framejit.install()
    try:
        results = [fast(x) for _ in range(50)]
    finally:
        framejit.uninstall()
    assert_same(results, [x.sin()] * 50)
    assert (framejit.stats()["recordings"], framejit.stats()["replays"]) == (1, 49)


def test_backend_may_run_the_graph_on_its_examples():
    def backend(gm, inputs):
        gm(*inputs)
        return gm

    check(lambda x: x[1:].add_(torch.rand(4)), backend, rows(3, 3, 3))


def test_grad_mode_and_autocast(recorder):
    def fn(x, state):
        with torch.no_grad():
            state.mul_(0.5).add_(x.sum(0))
            frozen = x * 2
        with torch.autocast("cpu"):
            low = x @ x.T
        return frozen, low, x + state, torch.is_grad_enabled()

    calls = [(torch.randn(3, 4, requires_grad=True), torch.randn(4)) for _ in range(3)]
    check(fn, recorder, calls)
    with torch.inference_mode():
        check(fn, recorder, calls)


def test_inputs_that_come_to_overlap(recorder):
    def fn(a, b):
        a.add_(1)
        return b * 2

    fast = framejit.compile(fn, backend=recorder)
    for start in (4, 4, 2, 5, 0):
        ours, theirs = torch.arange(9.0), torch.arange(9.0)
        assert_same(fast(ours[:4], ours[start:][:4]), fn(theirs[:4], theirs[start:][:4]))
        assert_same(ours, theirs)
    assert recorder.runs == 2


def test_outputs_get_eagers_strides():
    def backend(gm, inputs):
        return lambda *args: [each.contiguous() for each in gm(*args)]

    fast = check(lambda x: x.T.sin(), backend, rows(3, 5), dynamic=True)
    assert fast(torch.randn(6, 4)).stride() == (1, 4)


def test_results_that_depend_on_data(recorder):
    def fn(x):
        kept = x.exp()[x > 0]
        return kept.sum() * x.sum().item() if kept.sum() > 0 else x

    check(fn, recorder, [(torch.tensor([1.0, n, n - 1, n - 2]),) for n in (3, 3, 3, 2, 2, 3)])
    assert recorder.runs > 0


def test_foreach_calls_stay_whole():
    def fn(a, b):
        torch._foreach_add_([a, b], torch._foreach_mul([b, a], 2.0))

    backend = Recorder()
    check(fn, backend, [(torch.randn(n), torch.randn(n)) for n in (3, 4, 5)], dynamic=True)
    assert backend.node("_foreach_mul") and backend.node("_foreach_add_")
    assert len(backend.graphs) == 1


def test_operators_that_return_several_lists(recorder):
    def fn(x):
        settings = {"weight_decay": 0.0, "momentum": 0.0, "lr": 0.1, "dampening": 0.0}
        flags = dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)
        (first,), second, (third, _) = torch.ops.backend_test.lists(x)
        return torch.ops.aten._fused_sgd([first, second], [third, x], [], **settings, **flags)

    check(fn, recorder, rows(3, 3, 3))
    assert len(recorder.graphs) == 1 and recorder.runs == 2
    examples = [recorder.node(name).meta["example_value"] for name in ("lists", "_fused_sgd")]
    assert [[*map(len, example)] for example in examples] == [[1, 3, 2], [2, 2, 0]]


@torch.no_grad()
def layers(x):
    for _ in range(2):
        out = torch.empty_like(x)
        attend(x.sin(), out)
        x = torch.ops.backend_test.triple(out) + 1
    return x


@pytest.mark.parametrize("dynamic", [False, True])
def test_custom_operators_are_nodes_of_one_graph(recorder, dynamic):
    def fn(x):
        first, second = halves(layers(x))
        return first.sum(0) + second.view(2 * len(x), 4)

    check(fn, recorder, rows(6, 9, 8) if dynamic else rows(6, 6, 6), dynamic=dynamic)
    assert len(recorder.graphs) == 1 and recorder.runs == 2
    names = [str(node.target) for node in recorder.calls() if "backend_test" in str(node.target)]
    assert [name.split(".")[1] for name in names] == ["attend", "triple"] * 2 + ["halves"]


def test_custom_operator_sees_earlier_stores(recorder):
    def fn(x):
        context["scale"] = 2.0
        y = layers(x)
        context["scale"] = 3.0
        y = layers(y)
        context["scale"] = 1.0
        return y

    check(fn, recorder, rows(3, 3, 3))
    assert len(recorder.graphs) == 2


def mean_of_positives(x):
    kept = torch.ops.backend_test.positives(x * 2)
    return kept.cos().sum() / len(kept)


def test_operator_without_a_meta_kernel_is_a_node_of_the_graph():
    backend = Recorder()
    check(mean_of_positives, backend, [(torch.rand(3) + 1,) for _ in range(3)])
    assert len(backend.graphs) == 1 and backend.runs == 2
    assert backend.node("positives").meta["example_value"].shape == (3,)


@pytest.mark.parametrize("dynamic", [False, True])
def test_operator_without_a_meta_kernel_may_give_other_sizes(recorder, dynamic):
    calls = [(torch.tensor([1.0, 2.0, last]),) for last in (1, 1, -1, -1, -1, 1, -1, 1)]
    fast = check(mean_of_positives, recorder, calls, dynamic=dynamic)
    exits, runs = framejit.stats()["side_exits"], recorder.runs
    for (x,) in calls:
        assert_same(fast(x), mean_of_positives(x))
    assert framejit.stats()["side_exits"] == exits and recorder.runs >= runs + len(calls)


def test_write_after_an_operator_without_a_meta_kernel_happens_once(recorder):
    def fn(x, total):
        total.add_(1)
        total.add_(mean_of_positives(x))

    check(fn, recorder, [(torch.tensor([1.0, last]), torch.zeros(())) for last in (1, 1, -1, 1)])


def test_operator_without_a_meta_kernel_may_come_to_return_its_argument(recorder):
    def fn(x):
        doubled = x * 2
        torch.ops.backend_test.upright(doubled).add_(1)
        return doubled * 3

    check(fn, recorder, [(torch.full((2,), value),) for value in (-1.0, -1.0, 1.0, 1.0)])
    assert recorder.runs > 0


def test_splitting_ops_give_the_backend_each_piece(recorder):
    options = {"splitting_ops": [attend]}
    check(layers, recorder, rows(6, 9, 8), dynamic=True, options=options)
    assert len(recorder.graphs) == 3 and recorder.runs == 6
    assert not any("attend" in str(node.target) for node in recorder.calls())


def test_piece_that_writes_one_of_two_views_is_left_to_torch(recorder):
    def fn(x):
        whole = x * 2
        rest = whole[1:]
        rest.add_(x.sigmoid()[1:])
        return whole * 3

    check(fn, recorder, rows(3, 3, 3), options={"splitting_ops": ["aten::sigmoid"]})
    assert len(recorder.graphs) == 1 and recorder.runs == 2


def test_forward_of_an_autograd_function_reaches_the_backend():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.square()

    backend = Recorder()
    check(lambda x: Square.apply(x), backend, rows(3, 3, 3))
    assert backend.node("square") and backend.runs == 2


@pytest.mark.parametrize("catcher", ["except", "suppress"])
def test_operators_error_reaches_its_handler(recorder, catcher):
    def fn(x, index):
        x.add_(1)
        result = x * 2
        if catcher == "suppress":
            with contextlib.suppress(IndexError):
                result = x.index_select(0, index)
            return result
        try:
            return x.index_select(0, index)
        except IndexError:
            return result

    check(fn, recorder, [(torch.randn(3), torch.tensor([i])) for i in (0, 1, 7, 2)])


def test_error_while_compiling_has_its_cause():
    def broken(gm, inputs):
        raise KeyError("no such engine")

    fast = framejit.compile(torch.sin, backend=broken)
    for _ in range(2):
        with pytest.raises(BackendCompilerFailed, match=r"(?s)broken.*no such engine") as raised:
            fast(torch.ones(2))
        assert isinstance(raised.value.__cause__, KeyError)
    with pytest.raises(BackendCompilerFailed, match="must return a callable, not NoneType"):
        framejit.compile(torch.sin, backend=lambda gm, inputs: None)(torch.ones(2))


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (lambda x: x, TypeError, "must return a tuple"),
        (lambda x: (1,), TypeError, "must return a tuple"),
    ],
)
def test_error_while_running_is_not_hidden(run, error, message):
    fast = framejit.compile(torch.sin, backend=lambda gm, inputs: run)
    fast(torch.ones(1))
    with pytest.raises(error, match=message):
        fast(torch.ones(1))


@pytest.mark.parametrize(
    ("arguments", "passed"),
    [
        ({"mode": "default", "options": {}}, {}),
        ({"mode": "its own"}, {"mode": "its own"}),
        ({"options": {"level": 3, "splitting_ops": ["aten::cos"]}}, {"options": {"level": 3}}),
    ],
)
def test_mode_and_options_reach_the_backend(arguments, passed):
    seen = []
    check(torch.sin, lambda gm, inputs, **kw: seen.append(kw) or gm, rows(2, 2), **arguments)
    assert seen == [passed]


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_compiled_module_can_be_copied(clone):
    model = nn.Linear(4, 2)
    copied = clone(check(model, "aot_eager", rows(3, 3)))
    for (x,) in rows(3, 3):
        assert_same(copied(x), model(x))
    assert "compiled by backend aot_eager" in framejit.explain(copied)


@pytest.mark.parametrize("backend", [lambda gm, inputs: gm, "aot_eager"], ids=["gm", "aot_eager"])
def test_traces_keep_no_tensor_alive(backend):
    fast = framejit.compile(lambda model, x: model(x).relu(), backend=backend)
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    for _ in range(2):
        fast(model, x)
    references = [weakref.ref(each) for each in (model, model.weight, x)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_backend_that_holds_its_compiled_function_is_collected():
    backend = Recorder()
    backend.fast = check(torch.sin, backend, rows(2, 2))
    reference = weakref.ref(backend)
    del backend
    gc.collect()
    assert reference() is None


def test_importing_framejit_leaves_dynamo_alone():
    code = "import framejit, sys; assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_inductor():
    with torch.no_grad():
        fast = check(lambda x: (x * 2).relu().sum(1), "inductor", rows(5, 7, 9), dynamic=True)
    assert "compiled by backend inductor" in framejit.explain(fast)
    assert framejit.stats()["replays"] == 2


def test_example_runs_supported_pieces_in_onnx_runtime(monkeypatch):
    import onnxruntime

    from examples.onnx_backend import onnx_backend

    sessions, run = [], onnxruntime.InferenceSession.run

    def counted(session, *args):
        sessions.append(session)
        return run(session, *args)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 2), nn.Tanh())
    with torch.no_grad():
        check(lambda x: model(x) * 2, onnx_backend, rows(5, 7, 9), dynamic=True)
    assert len(sessions) == 4 and len(set(sessions)) == 2
