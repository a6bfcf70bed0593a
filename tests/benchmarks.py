"""The benchmark networks as model files, without the weights that PyTorch would give them."""

from descriptions import description, function, network

from nnrt.format import model_pb2 as pb


def as_description(net_module, work):
    """`net_module` is the harness's `net`, and `work` one of its workloads."""
    net = net_module.Net()
    y = work.network(net, net_module.Value("x", (-1, *work.shape[1:])))
    values = {v for f in net.functions for v in f.inputs + f.outputs}
    training = {"batch_stat": True} if work.solver else {}
    functions = [
        function(
            f.type,
            *([v.name for v in group] for group in (f.inputs, f.outputs)),
            **f.args | (training if "batch_stat" in f.args else {}),
        )
        for f in net.functions
    ]
    buffers = {v.name: v.shape for v in values if not v.take}
    if work.solver:
        buffers["t"] = (-1, 1, *y.shape[2:])
        functions.append(function("SoftmaxCrossEntropy", [y.name, "t"], "loss", axis=1))
    parameters = {v.name: v.shape for v in values if v.take}
    message = description(network(functions, {}, parameters, "net", work.shape[0], buffers))
    if work.solver:
        message.optimizer.add(
            name="optimizer",
            network_name="net",
            solver={"type": work.solver},
            loss_variable=[pb.LossVariable(variable_name="loss")],
            parameter_variable=[
                pb.ParameterVariable(variable_name=v.name, learning_rate_multiplier=v.trainable)
                for v in values
                if v.take
            ],
        )
    return message
