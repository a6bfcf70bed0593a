"""The kinds of case. Each writes its files in the current folder, and uses them."""

import json
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from descriptions import classifier
from training_runs import LABELS, X, stateful, write_rows

import nnrt
from fuzzing import damage, networks, projects, samples
from fuzzing.using import TooLargeError, attempt, command, export, run, run_on_numpy
from nnrt.format import files
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import as_text

ON_CPU = "--ctx cpu --threads 1 --seed 1"
# A file may ask for any number of iterations.
TRAIN = f"-o results --epochs 2 --time-limit 1s {ON_CPU}"


def function(random):
    """One function, with odd arguments, shapes or counts of inputs and outputs."""
    _use(random, networks.model_of(random, networks.grown(random, [networks.any_kind(random)])))


def survey(random):
    """Many odd calls on `numpy` and the exporters, in the time that compiling a few would take."""
    for _ in range(15):
        kinds = [networks.any_kind(random) for _ in range(random.choice([1, 1, 1, 2, 3]))]
        message = networks.model_of(random, networks.grown(random, kinds))
        if random.random() < 0.2:
            networks.rename(random, message)
        (path := Path("model.protobuf")).write_bytes(message.SerializeToString())
        with suppress(nnrt.NnrtError, TooLargeError):
            run_on_numpy(random, path)
            extension = random.choice(["onnx", "onnx", "c", "nnb"])
            nnrt.load(path).save(f"exported.{extension}", verify=False, fold=random.random() < 0.3)
            if extension == "onnx":
                run_on_numpy(random, "exported.onnx")


def network(random):
    """Several functions that feed each other, at times wrongly wired or named."""
    kinds = [networks.any_kind(random) for _ in range(random.randint(2, 6))]
    message = networks.model_of(random, networks.grown(random, kinds))
    if random.random() < 0.5:
        (net,) = message.network
        networks.disorder(random, message, [message, net, net, *message.executor, *net.function])
    if message.network and random.random() < 0.3:
        networks.rename(random, message)
    _use(random, message)


def loop(random):
    message = networks.model_of(random, networks.looped(random))
    (net,) = message.network
    parts = [net, *net.repeat_info, *net.function, *net.variable, *message.executor]
    random.choice([networks.rename, partial(networks.disorder, parts=parts)])(random, message)
    _use(random, message)


def training(random):
    """Odd optimizers, solvers, schedules, monitors, datasets and executors."""
    message = random.choice([stateful(), classifier(trained=True), classifier(trained=True)])
    if random.random() < 0.5:
        other = networks.model_of(random, message.network[0])
        message.optimizer[0].solver.CopyFrom(other.optimizer[0].solver)
    solver = message.optimizer[0].solver
    if random.random() < 0.4:
        solver.lr_scheduler_type = kind = random.choice(["Exponential", "Step", "Polynomial"])
        for _ in range(3):
            damage.of_message(random, getattr(solver, f"{kind.lower()}_scheduler_param"))
    jobs = [*message.optimizer, *message.monitor, *message.dataset, *message.executor]
    settings = getattr(solver, solver.WhichOneof("parameter"))
    networks.disorder(random, message, [message, message.training_config, solver, settings, *jobs])
    if message.network and random.random() < 0.3:
        networks.rename(random, message)
    write_rows(X, LABELS)
    path = _saved(random, message)
    attempt(f"info {path} -v")
    attempt(f"forward {path} -d data.csv -o forward {ON_CPU}")
    command(f"train {path} {TRAIN}")
    attempt(f"train {path} {TRAIN} --resume --epochs 3")


def model_file(random):
    samples.dense_model()
    path = Path(f"model.{random.choice(samples.FORMATS)}")
    paths = ["source.nntxt", path] if path.suffix in (".h5", ".npz", ".safetensors") else [path]
    # Large files are read in another way.
    with mock.patch.object(files, "IN_PLACE_FROM", random.choice([0, files.IN_PLACE_FROM])):
        _spoil_and_load(random, path, lambda: _damage(random, path))
        attempt(f"info {path} -v")
        run(random, *paths)
        export(random, path)


def onnx_file(random):
    """An exported network, with odd attributes, tensors, types and operators."""
    kinds = [networks.any_kind(random) for _ in range(random.randint(1, 4))]
    source = _saved(random, networks.model_of(random, networks.grown(random, kinds)))
    command(f"export {source} {(path := Path('model.onnx'))} --no-verify")

    def spoil():
        model = onnx.load(path)
        graph, names = model.graph, [name for node in model.graph.node for name in node.input]
        tensors = [*graph.initializer]
        for tensor in tensors:
            if tensor.data_type == tensor.INT64 and tensor.raw_data:  # shapes, axes and pads
                tensor.int64_data[:] = np.frombuffer(tensor.raw_data, "<i8")
                tensor.ClearField("raw_data")
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        parts = [model, graph, *graph.input, *graph.node, *tensors, *attributes]
        for _ in range(random.choice([1, 1, 2, 3])):
            damage.of_message(random, random.choice(parts), names)
        path.write_bytes(model.SerializeToString())
        if random.random() < 0.15:
            _damage(random, path)

    _spoil_and_load(random, path, spoil)
    run(random, path, backward=random.random() < 0.2)
    if random.random() < 0.3:
        export(random, path)


def checkpoint(random):
    samples.stopped_run()
    kept = sorted(path for path in Path("results").iterdir() if path.stat().st_size)
    _damage(random, random.choice(kept + [path for path in kept if "current" in path.name] * 12))
    command(f"train model.nntxt {TRAIN} --resume")


def dataset(random):
    samples.dense_model()
    samples.table(random)
    _damage(random, random.choice([Path("data.csv"), *sorted(Path().glob("cell.*"))]))
    for cell in Path().glob("cell.*"):
        attempt(f"infer model.nnp {cell} {ON_CPU}")
    _read(random, "data.csv")


def cache(random):
    samples.dense_model()
    samples.cache(random)
    if random.random() < 0.8:
        _damage(random, random.choice(sorted(Path("cache").iterdir())))
    _read(random, "cache")


def sound(random):
    samples.dense_model()
    for _ in range(5):
        Path("sound.wav").write_bytes(damage.of_bytes(random, samples.wav(random)))
        attempt(f"infer model.nnp sound.wav {ON_CPU}")
    Path("data.csv").write_text("x,y\n" + "sound.wav,1\n" * 4)
    _read(random, "data.csv")


def nnb_settings(random):
    samples.dense_model()
    kinds = [f"FIXED{bits}_{point}" for bits in (8, 16) for point in (0, 3, 7, 15)]
    kinds += ["FLOAT32"] * 8 + ["FIXED16", "FIXED8", "SIGN"]
    first, *rest = Path("settings.yaml").read_text().split("FLOAT32")
    Path("settings.yaml").write_text(first + "".join(random.choice(kinds) + part for part in rest))
    if random.random() < 0.5:
        _damage(random, Path("settings.yaml"))
    command("export model.nnp model.nnb --settings settings.yaml")


def project(random):
    """The reader of Console's projects alone. What it accepts must have the shapes it says."""
    for _ in range(25):
        Path("model.sdcproj").write_bytes(projects.any_project(random))
        try:
            model = nnrt.load("model.sdcproj")
        except nnrt.NnrtError:
            continue
        projects.check_shapes(model)


def project_in_use(random):
    for _ in range(25):
        (path := Path("model.sdcproj")).write_bytes(projects.any_project(random))
        with suppress(nnrt.NnrtError):
            nnrt.load(path)
            break
    attempt(f"info {path} -v")
    run(random, path, backward=random.random() < 0.2, train=random.random() < 0.3)
    export(random, path)


# With how often each is drawn.
KINDS = {
    function: 20,
    survey: 10,
    network: 14,
    loop: 4,
    training: 8,
    model_file: 14,
    onnx_file: 14,
    checkpoint: 6,
    dataset: 8,
    cache: 6,
    sound: 3,
    nnb_settings: 3,
    project: 6,
    project_in_use: 4,
}


def _saved(random, message):
    if random.random() < 0.5:
        (path := Path("model.nntxt")).write_bytes(as_text(message))
    else:
        (path := Path("model.protobuf")).write_bytes(message.SerializeToString())
    return path


def _use(random, message):
    path = _saved(random, message)
    if random.random() < 0.2:
        attempt(f"info {path} -v")
    run(random, path, backward=random.random() < 0.4, train=random.random() < 0.15)
    if random.random() < 0.35:
        export(random, path)
    if random.random() < 0.1 and _write_inputs(random, message):
        attempt(f"forward {path} -d data.csv -o forward {ON_CPU}")
        attempt(f"train {path} {TRAIN}")


def _write_inputs(random, message):
    """As data.csv, if they are small."""
    fed = {x.variable_name for executor in message.executor for x in executor.data_variable}
    sizes = {v.name: prod(v.shape.dim[1:]) for net in message.network for v in net.variable}
    widths = {name: size for name, size in sizes.items() if name in fed}
    if not widths or not all(0 < width < 1000 for width in widths.values()):
        return False
    header = ",".join(f"{name}__{i}" for name, width in widths.items() for i in range(width))
    rows = np.hstack([networks.values_for(random, n, (5, width)) for n, width in widths.items()])
    np.savetxt("data.csv", rows, delimiter=",", header=header, comments="", encoding="utf-8")
    return True


def _read(random, data):
    if random.random() < 0.6:
        command(f"forward model.nnp -d {data} -o forward {ON_CPU}")
    else:
        command(f"train model.nnp --dataset rows={data} {TRAIN}")


def _spoil_and_load(random, path, spoil):
    """Loading costs far less than running, so several versions are loaded for one that runs."""
    sound, loaded = path.read_bytes(), []
    for _ in range(12):
        path.write_bytes(sound)
        spoil()
        with suppress(nnrt.NnrtError):
            nnrt.load(path)
            loaded.append(path.read_bytes())
    if loaded:
        path.write_bytes(random.choice(loaded))


def _damage(random, path):
    path.write_bytes(_damaged(random, path.name, path.read_bytes()))


def _damaged(random, name, content):
    extension, how = name.removesuffix(".optimizer").rpartition(".")[2], random.random()
    if extension in ("nnp", "npz"):
        return damage.of_archive(random, content, lambda *member: _damaged(random, *member))
    if extension == "json" and how < 0.8:
        return json.dumps(damage.of_json(random, json.loads(content))).encode()
    if extension in ("nntxt", "csv", "yaml", "yml", "json", "txt"):
        return damage.of_text(random, content)
    if extension == "safetensors" and how < 0.5:
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.dumps(damage.of_json(random, json.loads(content[8:end]))).encode()
        return len(header).to_bytes(8, "little") + header + content[end:]
    if extension == "protobuf" and how < 0.3:
        message = pb.NNablaProtoBuf.FromString(content)
        networks.disorder(random, message, [message, *message.parameter])
        return message.SerializeToString()
    if extension == "h5" and how < 0.3:
        state = {"W/m": (4, 3), "W/v": (4, 3), "W/t": ()}
        content = samples.odd_h5(random, state if "optimizer" in name else {"W": (4, 3), "b": (3,)})
        return content if how < 0.2 else damage.of_bytes(random, content)
    if extension == "npy" and how < 0.2:
        return samples.as_npy(samples.odd_array(random, (4, 3)))
    if extension == "npy" and how < 0.6:
        end = content.index(b"\n", 10)
        header = damage.of_text(random, content[10:end])[:60_000]
        return content[:8] + (len(header) + 1).to_bytes(2, "little") + header + content[end:]
    return damage.of_bytes(random, content)
