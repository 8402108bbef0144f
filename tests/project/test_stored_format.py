"""What the release stored still opens. released/README.md describes the files.

later_programs.jsonl has the primitives that came since, with values from NumPy and SciPy. A new
primitive adds a line to it.
"""

import dataclasses
import json
import math
import pickle
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from support import ROOT, assert_close, compile64, run_script

import symkern as sk
from symkern import symbolic as sy
from symkern.codegen.toolchain import Toolchain
from symkern.core import manifest
from symkern.runtime.pickling import restore
from symkern.symbolic.definitions import serialisation
from symkern.symbolic.definitions.definition import blueprint_of
from symkern.symbolic.definitions.serialisation import dump_program, load_program
from symkern.symbolic.differentiation.linearization import for_interpreter
from symkern.symbolic.primitives import scalars
from symkern.symbolic.programs.interpreter import RoundedRun

RELEASED = Path(__file__).with_name("released")
PACKAGE = RELEASED / "stored_kernels"
MANIFESTS = {path.parent.name.split("-")[0]: path for path in PACKAGE.rglob("manifest.json")}
PROGRAMS = {
    case["program"]["name"]: case
    for file in (RELEASED / "programs.jsonl", RELEASED.with_name("later_programs.jsonl"))
    for case in map(json.loads, file.read_text("utf-8").splitlines())
}
INPUTS = {"x": 0.75, "y": 1.5, "z": 0.5 + 2j, "A": [[2, 0.5], [0.5, 1]], "B": [[1, -2], [3, 0.25]]}


def read(path):
    return json.loads(path.read_text("utf-8"))


def as_json(data):
    return json.loads(json.dumps(data))


def attached(folder):
    return runpy.run_path(str(folder / "__init__.py"), run_name="stored_kernels")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_primitive_keeps_its_form_and_its_meaning(name):
    stored = PROGRAMS[name]["program"]
    program = load_program(stored)
    assert as_json(dump_program(program)) == stored
    arguments = [INPUTS[each.name] for each in program.inputs]
    value, is_outside = RoundedRun(for_interpreter(program), {"n": 2}, arguments, float).outputs
    assert_close(value.ravel() + 0j, list(map(complex, PROGRAMS[name]["gives"])))
    assert not is_outside


def test_every_primitive_has_a_stored_example():
    used = {step[1] for case in PROGRAMS.values() for step in case["program"]["statements"]}
    # Differentiation and the checks of the domain add these to a program that has been loaded.
    never_stored = {"given", "indefinite", "mirrored", "second_differences", "singular"}
    assert used == serialisation._NAMES - never_stored


def test_the_stored_keys_are_not_the_names_of_fields(monkeypatch):
    renamed = dataclasses.make_dataclass(
        "Renamed",
        ["is_lower", "weight"],
        bases=(serialisation.Primitive,),
        namespace={"name": "triangle", "result_shape": lambda self, shape: shape},
        frozen=True,
    )
    monkeypatch.setitem(serialisation._CLASSES, "triangle", renamed)
    program = load_program(PROGRAMS["triangle"]["program"])
    assert program.statements[0].primitive == renamed(is_lower=True, weight=0.5)
    assert as_json(dump_program(program)) == PROGRAMS["triangle"]["program"]


@pytest.mark.parametrize(
    ("name", "fields", "unknown"),
    [("svd", {}, "svd"), ("triangle", {"lower": True, "diagonal": 1, "offset": 1}, "offset")],
)
def test_a_later_primitive_or_field_asks_for_an_upgrade(name, fields, unknown):
    later = PROGRAMS["triangle"]["program"] | {"statements": [["v", name, fields, [0]]]}
    with pytest.raises(sk.BuildError, match=f"uses '{unknown}', which .* lacks. Upgrade symkern"):
        load_program(later)


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_is_read_whole_and_written_with_the_same_keys(name):
    stored = read(MANIFESTS[name])
    written = as_json(manifest.Manifest.read(MANIFESTS[name].parent).to_json())
    assert written == stored | {"symkern": sk.__version__, "requires": []}
    for program in stored["definition"]["programs"].values():
        assert as_json(dump_program(load_program(program))) == program


def test_the_package_serves_its_ops(rng):
    package = attached(PACKAGE)
    assert package["__all__"] == ["propagate", "smooth", "turn", "whiten"]
    propagate, smooth, turn, whiten = map(package["__getattr__"], package["__all__"])
    assert (propagate.signature, propagate.params) == ("(n,n),(n),()->(n)", {"gain": 1})
    assert (propagate.sizes, propagate.modes) == (({"n": 3},), ("forward", "jvp", "vjp", "hvp"))
    assert [slot.differentiable for slot in smooth.input_schema] == [True, False, True]

    A, x, w = rng.normal(size=(3, 3)), rng.normal(size=3), np.array([0, 0.3, 0.4])
    expected = 2 * scipy.linalg.expm(A / 2) @ x
    assert_close(propagate.definition.evaluate(A, x, 0.5, gain=2), expected)
    assert smooth.definition.evaluate(*np.float32([1, 3, 0.5]))._asdict() == {"level": 2, "cost": 4}
    assert_close(turn.definition.evaluate(w, x), x + np.sin(0.5) / 0.5 * np.cross(w, x))
    X = A + 2j * np.eye(3)
    white, volume = whiten.definition.evaluate(X, x)
    assert_close(white, np.linalg.solve(scipy.linalg.sqrtm(X @ X.conj().T), x))
    assert_close(volume, np.linalg.slogdet(X).logabsdet)


def rewritten(folder, file, **changes):
    """A copy of the package, with changes to the index or to the manifest of `turn`."""
    package = shutil.copytree(PACKAGE, folder / "copy")
    (path,) = package.glob(file)
    path.write_text(json.dumps(read(path) | changes), "utf-8")
    return package


FILES = ("_ops.json", "_kernels/turn-*/manifest.json")


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"requires": ["stacks"], "kernels": [{"depth": 3}]}, "uses 'stacks', .* Upgrade symkern"),
        ({"format": 2}, "format version 2.* Upgrade symkern"),
        ({"requires": 3}, "is damaged"),
    ],
)
def test_a_later_package_is_told_from_a_damaged_one(file, changes, message, tmp_path):
    with pytest.raises(sk.BuildError, match=message):
        attached(rewritten(tmp_path, file, **changes))["__getattr__"]("turn")


def test_an_unknown_key_that_nothing_announces_is_damage(tmp_path):
    with pytest.raises(sk.BuildError, match="is damaged"):
        attached(rewritten(tmp_path, FILES[1], kernels=[{"depth": 3}]))["__getattr__"]("turn")


@pytest.mark.parametrize(
    ("signature", "function", "features"),
    [
        ("(n),()->()", lambda x, k: x[k], ["integers", "tables"]),
        ("(2*n),(n)->(n)", lambda x, y: sy.ndtri(y), ["polynomial sizes", "special functions"]),
    ],
)
def test_an_op_requires_the_features_that_it_uses(signature, function, features, monkeypatch):
    integer = ["k"] * ("integers" in features)
    definition = sk.define(signature, integer=integer, modes=["forward"])(function)
    folder = compile64(definition)._folder
    assert read(Path(folder) / manifest.MANIFEST_FILE)["requires"] == features
    for missing in features:
        monkeypatch.setattr(manifest, "FEATURES", {*features} - {missing})
        with pytest.raises(sk.BuildError, match=f"uses '{missing}', .* Upgrade symkern"):
            manifest.Manifest.read(folder)


def test_a_later_pickle_asks_for_an_upgrade():
    with pytest.raises(sk.BuildError, match=r"the pickled op uses 'stacks', .* Upgrade symkern"):
        restore(read(MANIFESTS["turn"]) | {"requires": ["stacks"]}, None, "gone")


def test_the_names_in_pickles_are_found_in_a_new_process():
    lines = (RELEASED / "pickled_names.txt").read_text("utf-8").splitlines()
    names = [(module, name) for module, *own in map(str.split, lines) for name in own]
    names.sort(key=lambda each: each[0] != "symkern.symbolic.program")  # First, one that has moved.
    script = f"""
        import pickle
        print(sum(callable(pickle.loads(f"c{{m}}\\n{{n}}\\n.".encode())) for m, n in {names}))
    """
    assert run_script(script) == str(len(names))


@sk.define("(),()->()")
def branching(x, y):
    return sy.where(x > 0, sp.atan2(x, y), sp.log(-x))


def test_a_definition_from_a_pickle_of_the_release_gets_the_real_primitives():
    """Those pickles hold copies, which a pass would not know for `select` and its kin."""
    interface, forward = blueprint_of(branching).variant("real")
    copies = [
        each._replace(primitive=dataclasses.replace(each.primitive)) for each in forward.statements
    ]
    assert not any(each.primitive is scalars.SELECT for each in copies)
    variant = pickle.loads(b"csymkern.symbolic.definition\nVariant\n.")
    loaded = variant.__new__(variant, interface, dataclasses.replace(forward, statements=copies))
    assert [x.primitive for x in loaded.forward.statements] == [
        x.primitive for x in forward.statements
    ]


def test_a_definition_takes_the_attributes_that_the_release_pickled():
    blueprint = blueprint_of(branching)
    state = {"_plain": blueprint.plain, "_variants": blueprint.variants, "_retrace": None}
    state |= {"_rule": None, "_domain": {}, "_options": blueprint.options, "__doc__": ""}
    loaded = sk.Definition.__new__(sk.Definition)
    loaded.__setstate__(state)
    assert pickle.loads(pickle.dumps(loaded)).evaluate(1.0, 1.0) == pytest.approx(math.pi / 4)


def test_a_pickled_program_is_the_stored_form():
    stored = pickle.dumps(branching.program("vjp"))
    assert str(pickle.loads(stored)) == str(branching.program("vjp"))
    assert Path(__file__).name.encode() not in stored


FIELDS = {
    "operand": "data step",
    "kernel": "forward jvp vjp",
    "call": "sizes sources results saved saved_step shared scratch blas varying present wanted "
    "first live inputs columns width",
}


def layout_faults(header, folder):
    """What the compiler finds where a header departs from the release's."""
    released = (RELEASED / "kernel.h").read_text("utf-8")
    for old, new in {"sk_": "old_", "SK_": "OLD_", "SYMKERN_KERNEL_H": "OLD_H"}.items():
        released = released.replace(old, new)
    # The elements of arrays cannot grow.
    facts = [f"sizeof(sk_{name}) == sizeof(old_{name})" for name in ("operand", "kernel", "set")]
    facts += [f"SK_{x} == OLD_{x}" for x in ("LAST_OPERAND", "VALUE", "EVERY_BLOCK", "IN_LANES")]
    for name, fields in FIELDS.items():
        for field in fields.split():
            facts.append(f"offsetof(sk_{name}, {field}) == offsetof(old_{name}, {field})")
            facts.append(f"sizeof((sk_{name} *)0)->{field} == sizeof((old_{name} *)0)->{field}")
    asserts = (f'_Static_assert({fact}, "{fact}");' for fact in facts)
    (folder / "layouts.c").write_text("\n".join([released, header, *asserts]), "utf-8")
    command = [*Toolchain.from_environment().compiler, "-fsyntax-only", "layouts.c"]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return finished.stderr if finished.returncode else ""


def test_the_structs_and_constants_are_those_of_the_release(tmp_path):
    header, released = (
        (each / "kernel.h").read_text("utf-8") for each in (ROOT / "core", RELEASED)
    )
    assert layout_faults(header, tmp_path) == ""
    assert re.search(r"#define SK_CAPSULE_NAME .*", released)[0] in header
    grown = header.replace("} sk_operand;", "int extra; } sk_operand;")
    assert "sizeof(sk_operand)" in layout_faults(grown, tmp_path)
    shifted = header.replace("int first;", "int extra, first;")
    assert "offsetof(sk_call, first)" in layout_faults(shifted, tmp_path)
