"""What a call asks of an Evaluation. Each takes that, the seeds, and `wrt`."""

from typing import Any

from symkern.runtime.evaluation import Evaluation, Results


def value(evaluation: Evaluation, *_: object) -> Results:
    return evaluation.value()


def jvp(evaluation: Evaluation, tangents: Any, _: object) -> Results:
    return evaluation.jvp(tangents)


def value_and_jvp(evaluation: Evaluation, tangents: Any, _: object) -> Results:
    outputs = evaluation.new_outputs()
    return [*outputs, *evaluation.jvp(tangents, outputs)]


def vjp(evaluation: Evaluation, cotangents: Any, wrt: Any) -> Results:
    return evaluation.vjp(cotangents, wrt)


def value_and_vjp(evaluation: Evaluation, cotangents: Any, wrt: Any) -> Results:
    outputs = evaluation.new_outputs()
    return [*outputs, *evaluation.vjp(cotangents, wrt, outputs)]


def hvp(evaluation: Evaluation, seeds: Any, wrt: Any) -> Results:
    """The seeds are the cotangents, and then the tangents."""
    count = len(evaluation.interface.outputs)
    return evaluation.hvp(seeds[count:], seeds[:count], wrt)
