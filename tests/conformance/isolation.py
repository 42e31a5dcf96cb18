"""Runs a long suite in child processes, so that a crash or a hang costs only one item."""

import json
import os
import signal
import traceback


def _judge_in_child(items, judge, seconds, pipe):
    for item in items:
        signal.alarm(seconds)
        print(json.dumps(judge(item)), file=pipe, flush=True)


def verdicts_of(items, judge, crashed, seconds):
    """Gives `judge(item)` for each, or `crashed(reason)` if that ended its process."""
    done = 0
    while done < len(items):
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                _judge_in_child(items[done:], judge, seconds, os.fdopen(writing, "w"))
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading) as pipe:
            for line in pipe:
                done += 1
                yield json.loads(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if done < len(items):
            done += 1
            yield crashed(f"its process ended with status {status}")
