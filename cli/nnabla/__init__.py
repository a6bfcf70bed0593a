"""`nnabla_cli`'s commands. `train` and `forward` take its spellings themselves."""

from collections.abc import Sequence

# The module that has the function of each name.
COMMANDS = {
    "convert": "convert",
    "nnb_template": "convert",
    "dump": "dump",
    "conv_dataset": "datasets",
    "create_image_classification_dataset": "datasets",
    "decode_param": "parameters",
    "encode_param": "parameters",
}
# nnrt has commands of these names too, in which the same flags mean other things.
NAMESAKES = ("infer", "profile")

REFUSED = {
    "compare_with_cpu": "`nnrt check MODEL --ctx cudnn` compares a context with the reference",
    "create_object_detection_dataset": "nnrt reads the datasets that it made",
    "create_tar": "nnrt uploads nothing",
    "draw_graph": "use `nnrt draw MODEL -o FILE.svg`",
    "function_info": "`nnrt info -v MODEL` lists a model's functions",
    "optimize": "nnrt does not read TensorFlow's files",
    "plot_series": "`nnrt train` writes learning_curve.svg",
    "plot_timer": "`nnrt train` writes each epoch's time to metrics.jsonl",
    "upload": "nnrt uploads nothing",
    "version": "use `nnrt --version`",
}


def module_for(name: str, arguments: Sequence[str]) -> str | None:
    """None unless this is nnabla's command. Its form of a namesake gives the model with `-c`."""
    if name in NAMESAKES and any(word.startswith(("-c", "--config")) for word in arguments):
        return "namesakes"
    return COMMANDS.get(name)
