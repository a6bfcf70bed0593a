"""Damage to bytes, text, archives, JSON and protobuf messages."""

import io
import math
import re
import zipfile

from google.protobuf.message import Message

SMALL = [-2, -1, -1, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17]
LARGE = [31, 32, 33, 64, 127, 128, 255, 1025, 2**16, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**40]
LARGE += [2**62, 2**63 - 1, -(2**31), -(2**63), -100]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -0.5, 0.1, 0.999, 1.5, 100.0, 1e-7]
EXTREMES = [1e-45, 1e-30, 2.0**31, 1e10, 1e19, 3e38, -3e38, math.inf, -math.inf, math.nan]
NAMES = [
    "",
    " ",
    "/",
    "a/b",
    "../up",
    ".",
    "a\0b",
    "é名",
    "x" * 300,
    "{loop}",
    "%s{0}",
    "*/",
    "a\nb",
]
NAMES += ["=1+1", '"', "x", "y", "x__0", "y'", "1", "x:label;a;b", "a[0]", "\\", "cost", "²"]
WORDS = {
    "mode": "constant reflect repeat edge nearest linear cubic zero HALF_TO_EVEN half_pixel "
    "pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize floor "
    "ceil round_prefer_ceil",
    "nonlinearity": "identity relu sigmoid tanh leaky_relu elu relu6",
    "window_type": "hanning hamming rectangular",
    "selection_algorithm": "largest_abs random",
    "direction": "LEFT RIGHT",
    "op_type": "Add Conv ConvTranspose Gemm MatMul Reshape Slice Pad Resize Gather Concat Split "
    "Squeeze Unsqueeze Expand Tile Cast Shape Range Constant ConstantOfShape If Loop LSTM GRU "
    "TopK ReduceMax ArgMax MaxPool AveragePool Clip OneHot Where Flatten DepthToSpace LRN",
    "equation": "...c,cd abc,cd-> aab,bc->a a...,...->... abc,cd->aa ab,b , -> abc,Cd ...,...",
    "evaluation_type": "mean last std",
    "scheduler_type": "Exponential Step Polynomial Cosine Custom Linear None",
    "type": "Buffer Parameter Normal Uniform Constant Range NormalAffineHe UniformCLConvGlorot "
    "NormalConvolutionHeBackward UniformAffineGlorot Error RepeatStart RepeatEnd Delay "
    "RecurrentInput RecurrentOutput Add2 Split Sink Identity Assign Adam",
}
TOKENS = [
    *NAMES,
    *map(str, SMALL + LARGE + EXTREMES),
    *"{}[]<>,;:#\t\r'\ufeff",
    "9" * 5000,
    "1e999",
]
TOKENS += [
    "1,5",
    "true",
    "null",
    "&a",
    "*a",
    "!!binary",
    "[" * 2000,
    "x__99999999999",
    "\u0661",
    "\n",
]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\s+|.', re.DOTALL)


def integer(random):
    return random.choice(LARGE if random.random() < 0.2 else SMALL)


def real(random):
    return random.choice(EXTREMES if random.random() < 0.3 else FLOATS)


def of_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        # Headers are at the ends, and zeros are mostly padding.
        places = [random.randrange(len(content) or 1) for _ in range(4)]
        places.sort(key=lambda at: not any(content[max(0, at - 4) : at + 4]))
        near = random.randrange(min(len(content), 130) or 1)
        at = random.choice([places[0]] * 4 + [near, max(0, len(content) - 1 - near)])
        width, how = random.choice([1, 1, 2, 4, 8]), random.random()
        if how < 0.4 and content:
            content[at] ^= 1 << random.randrange(8)
        elif how < 0.7:
            content[at : at + width] = (integer(random) % 256**width).to_bytes(width, "little")
        elif how < 0.85:
            content[at : at + width] = random.randbytes(width)
        elif how < 0.95:
            content[at : at + random.choice([0, width])] = content[places[1] :][
                : random.randrange(9)
            ]
        else:
            del content[at:]
    return bytes(content)


def of_text(random, content):
    if random.random() < 0.15:
        return of_bytes(random, content)
    by_line = random.random() < 0.25
    parts = content.splitlines(keepends=True) if by_line else _TOKEN.findall(content)
    for _ in range(random.choice([1, 1, 2, 4])):
        at, other = random.randrange(len(parts)), random.choice(parts)
        numbers = [i for i, part in enumerate(parts) if part[-1:].isdigit()]
        if numbers and random.random() < 0.4:
            parts[random.choice(numbers)] = str(random.choice([integer, real])(random)).encode()
        else:
            parts[at] = random.choice([b"", other, parts[at] * 2, random.choice(TOKENS).encode()])
    text = b"".join(parts)
    if random.random() < 0.05:
        encoding = random.choice(["utf-16", "utf-32-be", "shift-jis", "utf-8-sig"])
        return text.decode(errors="replace").encode(encoding, errors="replace")
    return text


def of_archive(random, content, of_member):
    """Mostly of one member, whose checksum is then right. `of_member` takes its name and bytes."""
    if random.random() < 0.2:
        return of_bytes(random, content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, how = random.choice([n for n in members if n != "nnp_version.txt"]), random.random()
    if how < 0.85:
        members[name] = of_member(name, members[name])
    elif how < 0.9:
        members[name] = random.choice(list(members.values()))
    elif how < 0.95:
        members[random.choice(NAMES) + random.choice([name, "x"])] = members.pop(name)
    else:
        del members[name]
    method = random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, method)
    return buffer.getvalue()


def of_json(random, node):
    if isinstance(node, dict | list) and node and random.random() < 0.9:
        key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if random.random() < 0.1:
            del node[key]
        else:
            node[key] = of_json(random, node[key])
        return node
    number = [integer(random), real(random), 10**30, 10**400]
    return random.choice(
        [*number, integer(random), None, True, [], {}, [node], random.choice(NAMES)]
    )


def of_message(random, message, names=()):
    """Change one field, at any depth. `names` are those that mean something in this file."""
    fields = list(message.DESCRIPTOR.fields)
    present = [field for field, _ in message.ListFields()]
    absent = [field for field in fields if not field.containing_oneof]
    if not (choices := present * 2 + absent):
        return
    field = random.choice(choices)
    current = getattr(message, field.name)
    if isinstance(current, Message):
        if random.random() < 0.04:
            message.ClearField(field.name)
        else:
            of_message(random, current, names)
    elif isinstance(current, str | bytes | int | float):
        setattr(message, field.name, _scalar(random, field, current, names))
    elif field.message_type and field.message_type.GetOptions().map_entry:
        of_message(random, current[random.choice([*sorted(current), *names, "m"])], names)
    else:
        _of_list(random, field, current, names)


def _of_list(random, field, items, names):
    how, at = random.random(), random.randrange(len(items) or 1)
    if items and how < 0.08:
        del items[at]
    elif items and how < 0.11:
        del items[:]
    elif items and how < 0.2:
        items.extend([items[at]] * (1 if field.message_type else random.choice([1, 1, 1, 30, 70])))
    elif field.message_type:
        of_message(random, items[at] if items else items.add(), names)
    elif not items or how < 0.27:
        items.insert(at, _scalar(random, field, None, names))
    elif how < 0.4:
        items[:] = [_scalar(random, field, items[at], names)] * len(items)
    elif how < 0.47:
        items[:] = random.sample(list(items), len(items))
    else:
        items[at] = _scalar(random, field, items[at], names)


def _scalar(random, field, current, names):
    if field.type == field.TYPE_BOOL:
        return not current
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return real(random)
    if field.type == field.TYPE_STRING:
        if field.name in ("uri", "cache_dir"):  # these stay inside the case's folder
            return random.choice(["", ".", "data.csv", "cache", "absent.csv", "a\0b", "x" * 300])
        words = next((w.split() for end, w in WORDS.items() if field.name.endswith(end)), names)
        return random.choice(words if words and random.random() < 0.8 else NAMES)
    if field.type == field.TYPE_BYTES:
        word = random.choice([*WORDS["mode"].split(), "SAME_UPPER", "VALID", "bidirectional"])
        return random.choice([of_bytes(random, current or b""), word.encode()])
    if field.type == field.TYPE_ENUM:
        return random.choice(field.enum_type.values).number
    number = integer(random)
    return number if field.type == field.TYPE_INT64 else abs(number) % 2**31
