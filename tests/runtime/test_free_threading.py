"""Many of Python's threads on one op. This means most in a free-threaded Python, so it needs no
built-in op."""

from support import run_script


def test_threads_share_an_op_and_the_gil_stays_as_it_was():
    """With more layouts than an op keeps jobs for, and results of the sizes that are pooled."""
    script = """
        import sys, threading, numpy as np
        from concurrent.futures import ThreadPoolExecutor

        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)
        had_gil, start = has_gil(), threading.Barrier(8)
        import symkern as sk
        op = sk.jit(sk.define("(),()->()", name="times")(lambda a, b: a * b))

        def work(seed):
            rng = np.random.default_rng(seed)
            start.wait()
            for items in rng.integers(1, 100, 200) * 200:
                a, b = rng.integers(9, size=items).astype(float), float(seed)
                g_a, g_b = op.vjp((a, b), a)
                assert (g_a == a * b).all() and g_b == (a * a).sum()
                assert (op(a, b, out=g_a) == op.linearize(a, b).vjp(a)[0]).all()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        print(has_gil() == had_gil)
    """
    assert run_script(script) == "True"
