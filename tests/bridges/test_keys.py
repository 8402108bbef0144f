import shutil

import pytest

import symkern as sk
from symkern._bridges.keys import known_op, make_known
from symkern.runtime.op import engine_of


def affine(offset=1, doc=None, **options):
    def affine(p, x, y):
        return p * x + y + offset

    affine.__doc__ = doc
    return sk.jit(sk.define("(),(),()->()", **options)(affine))


def test_a_key_does_not_depend_on_the_path(tmp_path):
    moved = shutil.copytree(engine_of(sk.ops.scale).kernels.folder, tmp_path / "scale")
    assert make_known(sk.Op(moved)) == make_known(sk.ops.scale)


def test_a_key_does_not_depend_on_samples_or_docstrings():
    sampled = affine(doc="Affine.", domain={"x": lambda rng, shape: rng.normal(size=shape)})
    assert make_known(sampled) == make_known(affine())


def test_different_ops_of_one_name_have_different_keys():
    ops = [affine(), affine(2), affine(dtypes=["complex128"]), affine(nondiff=["y"])]
    ops += [sk.scan(step, carry="p", sequence=x) for step in ops[:2] for x in "xy"]
    keys = list(map(make_known, ops))
    assert list(map(known_op, keys)) == ops


def test_an_unknown_key_is_told_from_a_namesake():
    make_known(affine())
    with pytest.raises(sk.ParamError, match=r"the op affine .* another definition"):
        known_op("affine-0")
