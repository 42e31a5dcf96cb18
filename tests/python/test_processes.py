"""Forks, signals and exit. Each scenario has a process of its own, as it may hang or crash."""

import signal
import subprocess
import sys

PRELUDE = """
import itertools, multiprocessing, os, signal, sys, threading, time, warnings
import framejit, torch
framejit._C.set_test_mode(strict=True)
warnings.filterwarnings("ignore", ".*(fork|worker)")

def check(fn, *args):
    fast, before = framejit.compile(fn), framejit.stats()
    for _ in range(2):
        torch.testing.assert_close(fast(*args), fn(*args))
    assert all(framejit.stats()[name] > before[name] for name in ("kernels", "replays"))

def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(100)
    assert child.exitcode == 0, child.exitcode
"""


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=600
    )
    return done.returncode, done.stdout, done.stderr


def test_forks_after_and_during_work_on_other_threads():
    program = """
torch.set_num_threads(2)
# Eager does none of this on several threads, and so can fork.
def deep(x):
    for _ in range(12):
        x = (x * x + 0.1).clamp(max=0.5)
    return x
x = torch.rand(30_000)
fast = framejit.compile(deep)
threads = len(os.listdir("/proc/self/task"))
fast(x), fast(x)
assert len(os.listdir("/proc/self/task")) > threads
in_child(lambda: (fast(x), torch.ones(1 << 20) + 1))

def many_kernels(scale):
    return lambda x: [x[:size] * scale + size for size in range(2, 10)]
check(many_kernels(2), x)
in_child(lambda: check(many_kernels(3), x))

is_done = False
def keep_compiling():  # Backward passes are compiled without the GIL.
    for size in itertools.takewhile(lambda _: not is_done, itertools.count(2)):
        step = framejit.compile(lambda w: (w.sin() * w).sum())
        for _ in range(2):
            step(torch.ones(size, requires_grad=True)).backward()
busy = threading.Thread(target=keep_compiling)
busy.start()
try:
    for scale in range(4, 12):
        in_child(lambda: check(lambda x: x[:9] * scale + 1, x))
finally:
    is_done = True
    busy.join()

@framejit.compile
def augment(x):
    return (x - x.mean()) * 2

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 16
    def __getitem__(self, index):
        before = framejit.stats()["replays"]
        return augment(torch.arange(4.0) * index), framejit.stats()["replays"] - before

for is_warm in (False, True):
    loader = torch.utils.data.DataLoader(
        Samples(), 4, num_workers=2, multiprocessing_context="fork", timeout=100
    )
    samples, replays = map(torch.cat, zip(*loader))
    torch.testing.assert_close(samples, torch.arange(16.0)[:, None] * (torch.arange(4) * 2 - 3))
    assert replays.sum() == (16 if is_warm else 14)
    augment(torch.ones(4))
"""
    assert run(program) == (0, "", "")


def test_exit_with_traces_alive_and_daemon_threads_in_them():
    program = """
import atexit
model = framejit.compile(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()))
losses = [model(torch.ones(4)).sum() for _ in range(3)]
def use(when, model=model, x=torch.ones(4), stats=framejit.stats, write=os.write):
    before = stats()["replays"]
    model(x)
    write(1, f"{when} {stats()['replays'] - before > 0}\\n".encode())
atexit.register(use, "atexit")

class Slow:  # Gives each daemon thread time to wake up while the interpreter is going.
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["keeper"] = type(sys)("keeper")
sys.modules["keeper"].slow = Slow()

started = threading.Semaphore(0)
def nap():
    started.release()
    while True:
        time.sleep(0.001)
def in_residual_call(x):
    y = [x + 1]
    framejit.disable(nap)()
def handed_over(x):
    y = [x + 1]
    locals()
    nap()
def in_kernels(x):
    for _ in range(10**12):
        x = (x * 0.5).sin()
for fn, size in [(in_residual_call, 2), (handed_over, 2), (in_kernels, 1 << 18)]:
    threading.Thread(target=framejit.compile(fn), args=[torch.zeros(size)], daemon=True).start()
started.acquire(), started.acquire()
while framejit.stats()["replays"] < 100:  # Eager's own operators would abort at shutdown.
    time.sleep(0.01)
sys.exit(3)
"""
    assert run(program) == (3, "atexit True\n", "")


def test_ctrl_c_ends_a_loop_with_a_traceback():
    program = """
@framejit.compile
def spin(x):
    try:
        for _ in range(10**12):
            x = x * 0.5 + 1
    finally:
        print("left")
def interrupt():
    while framejit.stats()["replays"] < 100:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
spin(torch.zeros(2))
"""
    status, printed, errors = run(program)
    assert (status, printed) == (-signal.SIGINT, "left\n")
    assert errors.endswith("in spin\nKeyboardInterrupt\n")
