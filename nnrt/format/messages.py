"""The protobuf message, as text and in binary."""

import difflib
import itertools
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from nnrt.base.arrays import require_shape
from nnrt.base.entries import DETAILS, PORTABLE
from nnrt.base.errors import NnrtError, NnrtWarning, expecting, listing, require
from nnrt.base.limits import NESTING
from nnrt.format import model_pb2 as pb
from nnrt.format import wire_pb2 as wire
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.old_releases import parse_any_release

_MAX_MESSAGE_BYTES = 2**31 - 1
_ENTRIES = (*PORTABLE, DETAILS)
_ENTRY = re.compile(r"# nnrt (\S+): (.*)")
_MOST_COMPARED = 100

_TOKEN = re.compile(
    r"""
    "(?:[^"\\\n]|\\.)*+"?  |  '(?:[^'\\\n]|\\.)*+'?  |  \#.*
    | (?P<word>\w++) (?P<is_name>(?=\s*+[:{<]))?
    | (?P<open>[{<])  |  (?P<close>[}>])
    """,
    re.VERBOSE,
)


def read_text(content: bytes, bundle: Bundle) -> bytes | None:
    """Returns the description if that is all there is to the text: no weights and no warning."""
    from nnrt.base.text import encodings_of

    text = content.decode(encodings_of(content)[0]).removeprefix("\N{BYTE ORDER MARK}")
    try:
        message, unknown = _parsed(text)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        found = str(error).splitlines()[0][:200]
        raise NnrtError(f"expected a model description in protobuf text; {found}") from error
    doubts = list(filter(None, [_unstated_order(message, text)]))
    if unknown and message.ByteSize():
        refuse_misspelt(unknown)
        doubts.append(f"the description's unknown fields were skipped: {listing(unknown)}")
    entries = {name: value.encode() for name, value in _ENTRY.findall(text) if name in _ENTRIES}
    bundle.attachments.update(entries)
    for doubt in doubts:
        warnings.warn(doubt, NnrtWarning, stacklevel=2)
    is_all = not (doubts or entries or message.parameter)
    _merge(message, bundle)
    return message.SerializeToString() if is_all else None


def _parsed(text: str) -> tuple[pb.NNablaProtoBuf, dict[str, Any]]:
    """Also returns the unknown fields. Most files have none, and are spared the search."""
    try:
        return text_format.Merge(text, pb.NNablaProtoBuf()), {}
    except text_format.ParseError:
        if not (unknown := unknown_fields(text, pb.NNablaProtoBuf.DESCRIPTOR)):
            raise
    return text_format.Merge(text, pb.NNablaProtoBuf(), allow_unknown_field=True), unknown


def _unstated_order(message: pb.NNablaProtoBuf, text: str) -> str | None:
    """TopKData took the largest values until nnabla 1.31 added `largest` and `with_index`."""
    found = [f for network in message.network for f in network.function if f.type == "TopKData"]
    # A writer that names either argument anywhere knows them, and means what it leaves out.
    if not found or any(f.top_k_data_param.with_index for f in found):
        return None
    if re.search(r"\blargest\s*:", text):
        return None
    return (
        f"TopKData {listing(dict.fromkeys(f.name for f in found))} has no `largest` and takes "
        "the smallest values, as in nnabla 1.39. Add `largest: true` if a release before 1.31 "
        "wrote the file, and otherwise `largest: false`"
    )


def read_binary(content: bytes, bundle: Bundle) -> None:
    with expecting("a binary protobuf model", DecodeError, quoted=False):
        message, entries = parse_any_release(content), wire.Entries.FromString(content).entries
    bundle.attachments.update({name: entries[name] for name in _ENTRIES if name in entries})
    _merge(message, bundle)


def _merge(message: pb.NNablaProtoBuf, bundle: Bundle) -> None:
    for parameter in message.parameter:
        name, shape = parameter.variable_name, tuple(parameter.shape.dim)
        require_shape(shape, len(parameter.data), f"parameter {name!r}")
        data = wire.PackedData.FromString(parameter.SerializeToString()).data
        array = np.frombuffer(data, "<f4").reshape(shape)
        bundle.add_parameter(name, StoredParameter(array, parameter.need_grad))
    message.ClearField("parameter")
    bundle.add_description(message.SerializeToString())


def _with_parameters(
    description: bytes, parameters: Mapping[str, StoredParameter]
) -> pb.NNablaProtoBuf:
    require(
        sum(parameter.array.nbytes for parameter in parameters.values()) < _MAX_MESSAGE_BYTES,
        "a protobuf message holds at most 2 GiB of parameters; save as .nnp or .h5",
    )
    message = pb.NNablaProtoBuf.FromString(description)
    for name, parameter in parameters.items():
        array, need_grad = parameter.array, parameter.need_grad
        shape = pb.Shape(dim=array.shape)
        entry = message.parameter.add(variable_name=name, shape=shape, need_grad=need_grad)
        packed = wire.PackedData(data=array.astype("<f4").tobytes())
        entry.MergeFromString(packed.SerializeToString())
    return message


def as_file(
    description: bytes,
    parameters: Mapping[str, StoredParameter],
    attachments: Mapping[str, bytes],
    binary: bool,
) -> bytes:
    """A whole model. Its portable entries are in an unknown field, or in comments."""
    message = _with_parameters(description, parameters)
    entries = {name: attachments[name] for name in _ENTRIES if attachments.get(name)}
    if binary:
        own = wire.Entries(entries=entries).SerializeToString(deterministic=True)
        return message.SerializeToString() + own
    lines = (
        b"# nnrt %s: %s\n" % (n.encode(), b"".join(x.splitlines())) for n, x in entries.items()
    )
    return b"".join(lines) + as_text(message)


def as_text(message: pb.NNablaProtoBuf) -> bytes:
    # Escaped, because nnabla reads text in the locale's encoding.
    text = text_format.MessageToString(message, as_utf8=False, message_formatter=_stating_order)
    return text.encode("ascii")


def _stating_order(message: Message, indent: int, as_one_line: bool) -> str | None:
    """Protobuf leaves out a false `largest`, which would then look like that of an old file."""
    if not isinstance(message, pb.TopKDataParameter) or message.largest:
        return None
    lines = [*text_format.MessageToString(message).splitlines(), "largest: false"]
    return f"\n{' ' * indent}".join(lines)


def unknown_fields(text: str, descriptor: Any) -> dict[str, Any]:
    """Each as `Message.field`, with its message's descriptor.

    Only these can nest without end, so the depth is checked here.
    """
    found: dict[str, Any] = {}
    most = NESTING.most
    # A message's type is None inside an unknown field.
    outer, inner = [descriptor], None
    for token in _TOKEN.finditer(text):
        if token["is_name"] is not None:
            field = outer[-1] and outer[-1].fields_by_name.get(token["word"])
            inner = field and field.message_type
            if outer[-1] and not field:
                found[f"{outer[-1].name}.{token['word'][:100]}"] = outer[-1]
        elif token["open"]:
            if len(outer) > most:
                raise NESTING.refusal("the text nests")
            outer.append(inner)
        elif token["close"] and len(outer) > 1:
            inner = outer.pop()  # which the next item of a list has too
    return found


def refuse_misspelt(unknown: Mapping[str, Any]) -> None:
    """The field that was meant would count as zero, and so would change results."""
    for name, message in itertools.islice(unknown.items(), _MOST_COMPARED):
        field, known = name.partition(".")[2], list(message.fields_by_name)
        near = difflib.get_close_matches(field.lower(), known, n=1, cutoff=0.8)
        # The arguments of functions, solvers and schedules.
        require(
            not (near or (message.name.endswith("Parameter") and message.name != "Parameter")),
            f"{message.name} has no field {field!r}; "
            + (f"did you mean {near[0]!r}?" if near else f"its fields are {listing(known, 20)}"),
        )
