"""One job for bp's peers: an epoch of shuffled minibatches, softmax cross-entropy, Adam, float32.

Each function sets up and returns something that runs one more epoch. Peers are imported when they are asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import Any

import numpy as np

import bp
from bp.arrays import HostArray
from bp.problem import Rows

Epoch = Callable[[], object]
RATE = 1e-3
MISH = "z * tanh(softplus(z))"
TABLE_BATCH, TABLE_HIDDEN = 256, (128, 128)
# The bins of each number, the levels of each category, and the output units, as in the public tables of these names.
TABLE_SHAPES = {
    "housing": ([128, 128, 51, 128, 128, 128, 128, 128], [5], 2),
    "adult": ([72, 128, 15, 118, 91, 93], [9, 16, 7, 15, 6, 5, 2, 41], 2),
    "satimage": ([56] * 36, [], 6),
}


@dataclass(frozen=True)
class Case:
    widths: tuple[int, ...]
    batch: int
    updates: int  # in an epoch
    epochs: int = 1

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.widths))}, {self.batch}"

    @cached_property
    def rows(self) -> Rows:
        rng, size = np.random.default_rng(0), self.batch * self.updates
        return Rows(rng.standard_normal((size, self.widths[0]), np.float32), rng.integers(self.widths[-1], size=size))

    def layers(self) -> list[tuple[HostArray, HostArray]]:
        network = bp.Network.of(self.widths)
        return [(w.T.copy(), b) for w, b in network.by_block(network.initial_weights("he", 0).astype(np.float32))]


def scikit_learn(case: Case) -> Epoch:
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(case.widths[1:-1], alpha=0, batch_size=case.batch, learning_rate_init=RATE)
    return lambda: model.partial_fit(case.rows.x, case.rows.y, classes=range(case.widths[-1]))


def pytorch(case: Case, device: str = "cpu", graph: bool = False) -> Epoch:
    import torch

    torch.set_num_threads(1)
    stack = [part for shape in pairwise(case.widths) for part in (torch.nn.Linear(*shape), torch.nn.ReLU())]
    model = torch.nn.Sequential(*stack[:-1]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True, capturable=graph)
    x, y = torch.from_numpy(case.rows.x).to(device), torch.from_numpy(case.rows.y).to(device)
    chosen = torch.arange(case.batch, device=device)

    def update() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[chosen]), y[chosen]).backward()
        optimizer.step()

    if graph:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                update()
        torch.cuda.synchronize()
        with torch.cuda.graph(recorded := torch.cuda.CUDAGraph()):
            update()

    def epoch() -> object:
        for rows in torch.randperm(len(x), device=device).split(case.batch):
            chosen.copy_(rows)
            if graph:
                recorded.replay()
            else:
                update()  # naming this here also keeps alive the tensors that the graph uses
        return chosen[0].item()  # waits for the device

    return epoch


def jax_epoch(case: Case, has_norm: bool = False, has_mish: bool = False) -> Epoch:
    """With a norm, it also has residual connections."""
    import jax
    import jax.numpy as jnp

    def loss(layers: Any, x: Any, y: Any) -> Any:
        for number, (w, b, *norm) in enumerate(layers[:-1]):
            z = jnp.dot(x, w, precision="highest") + b
            z = jax.nn.standardize(z, epsilon=1e-5) * norm[0] + norm[1] if norm else z
            a = z * jnp.tanh(jax.nn.softplus(z)) if has_mish else jax.nn.relu(z)
            x = a + x if norm and number and a.shape == x.shape else a
        z = jnp.dot(x, layers[-1][0], precision="highest") + layers[-1][1]
        return -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], axis=1).mean()

    def train(state: Any, x: Any, y: Any, order: Any) -> Any:
        def update(state: Any, rows: Any) -> Any:
            layers, m, v, t = state
            value, g = jax.value_and_grad(loss)(layers, x[rows], y[rows])
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            rate = RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            return (jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, m, v), m, v, t + 1), value

        return jax.lax.scan(update, state, order)

    *hidden, last = case.layers()
    hidden = [(w, b, b + 1, b.copy()) if has_norm else (w, b) for w, b in hidden]
    layers, jitted = jax.tree.map(jnp.array, [*hidden, last]), jax.jit(train, donate_argnums=0)
    rng = np.random.default_rng(0)
    state = layers, jax.tree.map(jnp.zeros_like, layers), jax.tree.map(jnp.zeros_like, layers), jnp.float32(1)
    x, y = jnp.asarray(case.rows.x), jnp.asarray(case.rows.y)

    def epoch() -> object:
        nonlocal state
        state, losses = jitted(state, x, y, rng.permutation(len(x)).reshape(-1, case.batch))
        return losses.block_until_ready()

    return epoch


def numba_on_blas(case: Case) -> Epoch:
    """The obvious way to compile the loop, for three layers: BLAS for the products, and fast-math for the rest."""
    import numba

    @numba.njit(fastmath=True, error_model="numpy")
    def adam(state: Any, gradient: Any, rate: Any) -> None:
        flat, g = state.reshape(3, -1), gradient.ravel()
        w, m, v = flat[0], flat[1], flat[2]
        for i in range(g.size):
            m[i] += np.float32(0.1) * (g[i] - m[i])
            v[i] += np.float32(0.001) * (g[i] * g[i] - v[i])
            w[i] -= rate * m[i] / (np.sqrt(v[i]) + np.float32(1e-8))

    @numba.njit(fastmath=True, error_model="numpy")
    def train(ws: Any, bs: Any, x: Any, y: Any, order: Any, done: int) -> None:
        for t, rows in enumerate(order, done + 1):
            a0 = x[rows]
            a1 = np.maximum(a0 @ ws[0][0] + bs[0][0], np.float32(0))
            a2 = np.maximum(a1 @ ws[1][0] + bs[1][0], np.float32(0))
            d3 = a2 @ ws[2][0] + bs[2][0]
            for i, row in enumerate(rows):
                d3[i] = np.exp(d3[i] - d3[i].max())
                d3[i] /= d3[i].sum() * len(rows)
                d3[i, y[row]] -= 1 / len(rows)
            d2 = (d3 @ ws[2][0].T) * (a2 > 0)
            d1 = (d2 @ ws[1][0].T) * (a1 > 0)
            rate = np.float32(RATE * np.sqrt(1 - 0.999**t) / (1 - 0.9**t))
            for number, (a, d) in enumerate(((a0, d1), (a1, d2), (a2, d3))):
                adam(ws[number], a.T @ d, rate)
                adam(bs[number], d.sum(axis=0), rate)

    ws, bs = (tuple(np.stack([p, 0 * p, 0 * p]) for p in kind) for kind in zip(*case.layers(), strict=True))
    rng, done = np.random.default_rng(0), count(0, case.updates)
    return lambda: train(
        ws, bs, case.rows.x, case.rows.y, rng.permutation(len(case.rows)).reshape(-1, case.batch), next(done)
    )
