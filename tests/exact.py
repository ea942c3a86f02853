"""Exact solvers that share no code with fastgd. They work on an orthonormal basis."""

import numpy as np
from scipy import linalg, optimize, sparse, special
from sklearn import metrics

from fastgd import losses


def mean_loss(loss, scores, y, weights=None):
    """By scikit-learn's metrics, where it has one. Classes are 0, 1, and so on."""
    match loss:
        case losses.Squared():
            return metrics.mean_squared_error(y, scores, sample_weight=weights)
        case losses.Logistic():
            each = (1 - y) * np.logaddexp(0, scores) + y * np.logaddexp(0, -scores)
            return np.average(each, weights=weights)
        case losses.Softmax():
            logs = special.log_softmax(scores, axis=1)
            return -np.average(logs[np.arange(len(y)), y], weights=weights)
        case losses.Quantile(q):
            return metrics.mean_pinball_loss(y, scores, alpha=q, sample_weight=weights)
        case losses.Huber(delta):
            return 2 * np.average(special.huber(delta, scores - y), weights=weights)
    means = np.exp(scores.clip(-600, 300))
    return metrics.mean_tweedie_deviance(y, means, power=_power(loss), sample_weight=weights)


def _power(loss):
    return {losses.Poisson: 1, losses.Gamma: 2}.get(type(loss)) or loss.power


def basis(X):
    """With the intercept. Its columns have a mean square of 1."""
    centred = (X - X.mean(axis=0, dtype=np.longdouble)).astype(float)[:, np.ptp(X, axis=0) > 0]
    span = linalg.orth(centred / np.linalg.norm(centred, axis=0), 1e-11)
    return np.c_[np.ones(len(X)), span * len(X) ** 0.5]


def least_loss(loss, Z, y, offset=0.0):
    """Of scores `Z @ anything + offset`, where Z's first column is ones."""
    if isinstance(loss, losses.Quantile):
        return _least_pinball(loss.q, Z, y - offset)
    if isinstance(loss, losses.Huber):
        return _least_huber(loss, Z, y - offset)
    k = loss.n_scores
    w = np.zeros((Z.shape[1], k))
    if not isinstance(loss, losses.Logistic | losses.Softmax):
        w[0] = np.log(y.sum() / np.exp(offset + 0 * y).sum())

    def scores(w):
        return (Z @ w if k > 1 else Z @ w[:, 0]) + offset

    value = mean_loss(loss, scores(w), y)
    for _ in range(200):
        gradient, hessian = _derivatives(loss, Z, scores(w), y)
        step = linalg.lstsq(hessian, -gradient.T.ravel(), 1e-14)[0].reshape(k, -1).T
        for length in 0.5 ** np.arange(40):
            if (trial := mean_loss(loss, scores(w + length * step), y)) < value:
                break
        if not trial < value * (1 - 1e-14) - 1e-18:
            break
        w, value = w + length * step, trial
    return value


def _derivatives(loss, Z, scores, y):
    if isinstance(loss, losses.Softmax):
        p = special.softmax(scores, axis=1)
        wide = (p[:, :, None] * Z[:, None]).reshape(len(Z), -1)
        hessian = linalg.block_diag(*((Z.T * each) @ Z for each in p.T)) - wide.T @ wide
        return Z.T @ (p - np.eye(p.shape[1])[y]), hessian
    if isinstance(loss, losses.Logistic):
        slope, bend = special.expit(scores) - y, special.expit(scores) * special.expit(-scores)
    else:
        p, scores = _power(loss), scores.clip(-600, 300)
        up, down = np.exp((2 - p) * scores), y * np.exp((1 - p) * scores)
        slope, bend = up - down, (2 - p) * up + (p - 1) * down
    return (Z.T @ slope)[:, None], (Z.T * bend) @ Z


def _least_pinball(q, Z, y):
    """By the dual linear programme, whose multipliers are the coefficients."""
    y = y - np.median(y)
    unit = np.abs(y).mean() or 1
    result = optimize.linprog(-y / unit, A_eq=Z.T, b_eq=np.zeros(Z.shape[1]), bounds=(q - 1, q))
    return mean_loss(losses.Quantile(q), Z @ result.eqlin.marginals * -unit, y)


def _least_huber(loss, Z, y):
    import cvxpy as cp

    y, w = y - np.median(y), cp.Variable(Z.shape[1])
    unit = np.abs(y).mean() or 1
    objective = cp.sum(cp.huber(sparse.csr_array(Z) @ w - y / unit, loss.delta / unit))
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_rel=1e-11, tol_gap_abs=1e-12)
    return mean_loss(loss, Z @ w.value * unit, y)
