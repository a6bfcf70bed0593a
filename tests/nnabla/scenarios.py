"""Seeded programs that read, write and hold on to values between passes, in any order."""

import numpy as np


def scenario(nn, seed, steps=6, after_each=lambda: None):
    """All that the program has seen. Each step takes the same actions, on new numbers."""
    F, PF, S = nn.functions, nn.parametric_functions, nn.solvers  # noqa: N806
    choices, random = np.random.RandomState(seed), np.random.RandomState(seed + 1)
    nn.clear_parameters()
    nn.seed(seed)
    is_dynamic, clears = choices.rand(2) < 0.4
    x, target, graph = nn.Variable((4, 6), need_grad=True), nn.Variable((4, 3)), {}

    def build():
        h = F.tanh(PF.batch_normalization(PF.affine(x, 6, with_bias=False, name="a"), name="a"))
        graph["h"] = h = (h * h + x * 0.5).reshape((4, 2, 3)).apply(persistent=bool(clears))
        graph["y"] = y = PF.affine(h, 3, name="b").apply(persistent=bool(clears))
        graph["loss"] = F.mean(F.squared_error(y, target)) + F.mean(h) * 0.1

    build()
    graph["loss"].forward()
    solver = (S.Sgd(0.1), S.Momentum(0.1), S.Adam(0.01))[seed % 3]
    solver.set_parameters(nn.get_parameters())
    w, mean = (nn.get_parameters(grad_only=False)[name] for name in ("b/affine/W", "a/bn/mean"))
    average, seen, held = nn.NdArray(w.shape), [], {}

    def normal(like):
        return np.asarray(random.randn(*like.shape), np.float32)

    def write_in_place(array):
        array += 0.1 * normal(array)

    def blend():
        average.copy_from(average * 0.5 + w.data * random.rand())

    def scale_gradient():
        w.grad *= 0.5

    def look(name):
        return lambda: seen.append(graph[name].d.copy())

    extras = [
        *map(look, graph),
        lambda: seen.append(w.d.copy()),
        lambda: seen.append(mean.d.copy()),
        lambda: seen.append(w.grad.get_data("r").copy()),
        lambda: seen.append(x.g.copy()),
        lambda: seen.append(average.data.copy()),
        lambda: seen.extend(array.copy() for array in held.values()),
        lambda: held.update(w=w.d),
        lambda: held.update(x=x.d),
        lambda: held.update(gradient=w.g),
        lambda: held.update(loss=graph["loss"].d),
        lambda: [write_in_place(array) for array in held.values()],
        held.clear,
        lambda: write_in_place(w.d),
        lambda: setattr(x, "d", normal(x)),
        lambda: setattr(w, "d", normal(w) * 0.3),
        lambda: x.grad.fill(0.25),
        lambda: solver.set_learning_rate(0.01 * random.rand()),
        blend,
        scale_gradient,
    ]

    def feed():
        x.d, target.d = normal(x), normal(target)

    def forward():
        if is_dynamic:
            with nn.auto_forward():
                build()
        else:
            graph["loss"].forward(clear_no_need_grad=bool(clears))

    actions = [feed, solver.zero_grad, forward]
    actions += [lambda: graph["loss"].backward(clear_buffer=bool(clears))]
    actions += [lambda: solver.weight_decay(0.01), solver.update]
    for _ in range(choices.randint(1, 7)):
        actions.insert(choices.randint(len(actions) + 1), extras[choices.randint(len(extras))])
    rare = extras[choices.randint(len(extras))]
    for step in range(steps):
        for action in [*actions, *[rare] * (step == steps - 2)]:
            action()
            after_each()
    return [*seen, *held.values(), average.data, x.g, *(p.d for p in nn.get_parameters().values())]
