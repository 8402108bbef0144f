import shutil
from functools import partial

import numpy as np
import pytest
import scipy.differentiate
import scipy.linalg
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from statsmodels.discrete.discrete_model import Probit
from statsmodels.tools.numdiff import approx_fprime_cs, approx_hess3
from statsmodels.tsa.statespace.structural import UnobservedComponents
from support import ROOT, python, run_script


def test_a_project_builds_its_kernels_into_its_wheel(tmp_path):
    """Through a source archive, which must therefore hold the definitions."""
    project = shutil.copytree(ROOT / "examples/planar_arm", tmp_path / "project")
    python("-m", "build", "--no-isolation", "--skip-dependency-check", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    assert "none-any" not in wheel.name
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    script = """
        import sys, numpy as np, planar_arm
        targets, lengths = np.array([[1.0, 1.0], [-0.5, 2.0]]), np.array([1.0, 0.8, 0.6])
        headings = planar_arm.reach(targets, lengths).cumsum(axis=-1)
        np.testing.assert_allclose(np.exp(1j * headings) @ lengths, targets @ [1, 1j], atol=1e-9)
        print("sympy" in sys.modules)
    """
    assert run_script(script, cwd=tmp_path / "site", env={"CC": "false"}) == "False"


def test_pharmacokinetics_agrees_with_rs_nls(run_example):
    module, (theta, errors, rss) = run_example("pharmacokinetics")
    assert_allclose(theta, [-2.524239, 0.399228, -3.248263], atol=1e-5)
    assert_allclose(rss, 274.449135, atol=1e-6)

    def closed_form(data, *theta):
        ke, ka, clearance = np.exp(theta)
        return (
            data[0]
            * ke
            * ka
            / clearance
            * (np.exp(-ke * data[1]) - np.exp(-ka * data[1]))
            / (ka - ke)
        )

    *data, observed = module.load()
    covariance = scipy.optimize.curve_fit(closed_form, data, observed, theta)[1]
    assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_the_alignment_agrees_with_scipy_and_finds_the_noise(run_example):
    module, (weights, total) = run_example("alignment")
    (model, seen, truth), noise = module.simulate()
    model, seen = model - weights @ model, seen - (weights @ seen)[:, None]
    found = Rotation.concatenate([Rotation.align_vectors(x, model, weights)[0] for x in seen])
    assert_allclose(((Rotation.from_matrix(truth).inv() * found).magnitude() ** 2).sum(), total)
    assert np.corrcoef(np.log(weights), np.log(noise))[0, 1] < -0.95


def test_the_probit_regression_agrees_with_statsmodels(run_example):
    module, (theta, errors, likelihood) = run_example("probit")
    X, state, claimed = module.load()
    fit = Probit(1.0 * claimed, np.c_[X, np.eye(51)[state]]).fit(disp=False, tol=1e-12)
    assert_allclose(theta, fit.params, atol=1e-6)
    assert_allclose(errors, fit.bse, rtol=1e-6)
    assert_allclose(likelihood, fit.llf, rtol=1e-12)


def test_the_kalman_filter_agrees_with_statsmodels(run_example):
    module, (variances, errors) = run_example("kalman")
    assert_allclose(variances, [15098.5, 1469.2], atol=0.05)
    model = UnobservedComponents(module.load()[1], "local level", use_exact_diffuse=True)
    curvature = -approx_hess3(variances, model.loglike, epsilon=variances * 1e-3)
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(curvature))), rtol=1e-4)


def laplace_cost(theta, dose, times, seen):
    """Of one subject. The gradient is by complex steps, and the Hessian by its differences."""
    spreads, noise = np.exp(theta[3:5]), np.exp(theta[5])

    def residuals(effects):
        ke, ka, clearance = np.exp(theta[:3] + np.r_[0, spreads * effects])
        shape = (np.exp(-ke * times) - np.exp(-ka * times)) / (ka - ke)
        return np.r_[(seen - dose * ke * ka / clearance * shape) / noise, effects]

    def gradient(effects):
        return approx_fprime_cs(effects, lambda at: residuals(at) @ residuals(at) / 2)

    mode = scipy.optimize.root(
        gradient, scipy.optimize.least_squares(residuals, [0, 0]).x, tol=1e-14
    ).x
    hessian = scipy.differentiate.jacobian(
        partial(np.apply_along_axis, gradient, 0), mode, initial_step=0.1
    ).df
    constant = len(times) * np.log(np.sqrt(2 * np.pi) * noise)
    return (residuals(mode) @ residuals(mode) + np.linalg.slogdet(hessian)[1]) / 2 + constant


def test_the_population_fit_agrees_with_scipy(run_example):
    module, (theta, cost) = run_example("population")

    def by_scipy(at):
        return sum(laplace_cost(at, *each) for each in zip(*module.load(), strict=True))

    assert_allclose(cost, by_scipy(theta), rtol=1e-10)
    for at in theta, theta + 0.2:
        slopes = [(by_scipy(at + h) - by_scipy(at - h)) / 2e-4 for h in 1e-4 * np.eye(6)]
        assert_allclose(module.objective(at, *module.load())[1], slopes, rtol=1e-6, atol=1e-5)
    assert np.abs(module.objective(theta, *module.load())[1]).max() < 1e-5


def extended_kalman_filter(x, P, measurements, noise, dt):
    """The textbook's, with its Jacobians written out."""
    costs, positions = [], []
    for z in measurements:
        travel, midway = x[2] * dt, x[3] + x[4] * dt / 2
        along = np.array([np.cos(midway), np.sin(midway)])
        across = travel * np.array([-along[1], along[0]])
        F = np.eye(5)
        F[:2, 2:], F[3, 4] = np.column_stack([dt * along, across, across * dt / 2]), dt
        x = x + np.array([*(travel * along), 0, x[4] * dt, 0])
        P = F @ P @ F.T + np.diag([0, 0, noise[0], 0, noise[1]]) ** 2

        r, H = np.hypot(*x[:2]), np.zeros((2, 5))
        H[:, :2] = [[x[0] / r, x[1] / r], [-x[1] / r**2, x[0] / r**2]]
        miss = np.array([z[0] - r, np.angle(np.exp(1j * z[1]) / complex(*x[:2]))])
        S = H @ P @ H.T + np.diag(noise[2:] ** 2)
        K = P @ H.T @ np.linalg.inv(S)
        x, P = x + K @ miss, P - K @ S @ K.T
        costs.append(-scipy.stats.multivariate_normal.logpdf(miss, cov=S))
        positions.append(x[:2])
    return x, P, np.array(costs), np.array(positions)


def test_the_extended_kalman_filter_agrees_with_one_in_numpy(run_example):
    module, (ekf, noise) = run_example("tracking")
    assert_allclose(noise, module.NOISE, rtol=0.1)

    first, _, z = module.simulate()
    wrapping = np.abs(np.diff(z[..., 1])).max(axis=1).argmax()
    assert np.ptp(z[wrapping, :, 1]) > 6
    inputs = first[wrapping], np.diag(module.SPREAD**2), z[wrapping]
    expected = extended_kalman_filter(*inputs, noise, module.DT)
    for found, right in zip(ekf(*inputs, noise), expected, strict=True):
        assert_allclose(found, right, rtol=1e-8)

    def cost(log_noise):
        return extended_kalman_filter(*inputs, np.exp(log_noise), module.DT)[2].mean()

    at = np.log(2 * noise)
    slopes = [(cost(at + h) - cost(at - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    assert_allclose(module.objective(at, ekf, inputs[0], inputs[2])[1], slopes, rtol=1e-6)


def test_the_classifier_agrees_with_pyriemann(run_example):
    assert_allclose(run_example("covariances")[1], [0.155977345, 360], rtol=0, atol=5e-10)


def test_the_pulses_make_a_cnot_gate(run_example):
    module, pulses = run_example("quantum_control")
    H = module.DRIFT + np.tensordot(pulses, module.CONTROLS, 1)
    gate = np.linalg.multi_dot(list(scipy.linalg.expm(-1j * module.DURATION / 100 * H))[::-1])
    assert 1 - abs(np.vdot(module.CNOT, gate) / 4) ** 2 < 1e-7


def test_the_spdnet_learns(run_example):
    pytest.importorskip("torch")
    assert run_example("spdnet")[1] >= 355
