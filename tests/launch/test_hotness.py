"""What `auto` compiles and what it leaves alone, under the real thresholds."""

import json
import textwrap

import pytest
from launch.harness import compare, notes

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

#: Ends a script with each spot's verdict. It also notes whether the compiler was loaded.
VERDICTS = """
import probe
if probe.is_auto():
    from tracejit.launch.instrumenting import regions
    found = {(x.watch.code.co_name, x.header is not None): x for x in regions.spots}
    probe.note(json.dumps({f"{name} {'loop' * is_loop}".strip(): x.state.name
                           for (name, is_loop), x in found.items()}))
    probe.note([name for name in sys.modules if name in ("numba", "tracejit.frontend.tracer")])
"""


def verdicts(folder, source):
    compare(folder, f"import json, sys\n{textwrap.dedent(source)}{VERDICTS}")
    *others, states, loaded = notes(folder)
    return json.loads(states), loaded != "[]", others


def test_code_without_prospects_loses_its_counters_and_never_loads_the_compiler(tmp_path):
    source = """
        import heapq, probe

        def label(k):
            return f"row {k + 1}".upper()

        def labels(rows):
            for k in range(10**8):
                rows.append(label(k))
                if k == 999:
                    return rows

        def tally(words, counts):
            for word in words:
                counts[word] = counts.get(word, 0) + 1
            return len(counts)

        def drain(heap, total=0):
            while heap:
                total += 2 * heapq.heappop(heap)
            return total

        def summed(items, total=0):
            for x in items:
                total += x * x
            return total

        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        print(tally(labels([]), {}), drain(list(range(999))))
        print(summed(x for x in range(999)), fib(15))
        probe.note_watched(label, fib)
    """
    states, is_loaded, (is_watched,) = verdicts(tmp_path, source)
    assert {states[f"{x} loop"] for x in ("labels", "summed")} == {"HOPELESS"}
    # The object compiler would take these, and the recursion, if they ran for long.
    assert {states[f"{x} loop"] for x in ("tally", "drain")} == {"COUNTING"}
    assert (is_loaded, is_watched) == (False, "False True")


def test_a_rare_print_or_a_callees_arithmetic_keeps_a_loop_counting(tmp_path):
    source = """
        class Spring:
            x, v = 1.0, 0.0

            def step(self):
                self.v -= 0.01 * self.x
                self.x += 0.01 * self.v

        def run(spring, settings):
            for k in range(999):
                spring.step()
                settings["last"] = k
                if k == settings.get("report"):
                    print(f"step {k}")

        def converge(x):
            for _ in range(10**9):
                x = 0.99 * x + 1
                if x > 99.9:
                    break
            return x

        run(Spring(), {"report": 500})
        print(converge(0.0))
    """
    states, is_loaded, _ = verdicts(tmp_path, source)
    assert states["run loop"] == states["step"] == "COUNTING"
    assert (states["converge loop"], is_loaded) == ("COUNTING", False)


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "is_compiled"), [(3, False), (300, True)])
def test_the_loops_around_a_spot_tell_whether_it_is_worth_compiling(tmp_path, runs, is_compiled):
    source = f"""
        import numpy as np

        def relax(u):
            for _ in range(15_000):
                u[1:-1] = 0.5 * (u[2:] + u[:-2])

        def main():
            for k in range({runs}):
                relax(np.arange(9.0))
                assert k < 2

        try:
            main()
        except AssertionError:
            pass
    """
    assert verdicts(tmp_path, source)[1] is is_compiled
