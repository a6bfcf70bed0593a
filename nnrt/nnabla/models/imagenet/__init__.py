"""Classifiers for ImageNet. Each class says what the parts of its file are called."""

import functools
from typing import Any

from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.models.imagenet.base import ImageNetBase
from nnrt.nnabla.utils.nnp_graph import NnpNetworkPass

_ENDS = "classifier", "pool", "lastconv", "lastconv+relu", "lastfeature"


class _Classifier(ImageNetBase):
    _side, _network, _image = 224, "Training", "InputX"
    _augmentation = "ImageAugmentationX"
    _pools_globally = True  # at its "pool"

    def _open(self, name: str, *ends: str, prefix: str = "", local: str | None = None) -> None:
        self._KEY_VARIABLE = {key: prefix + end for key, end in zip(_ENDS, ends, strict=False)}
        self._load_nnp(f"{local or name}.nnp", f"{name}/{name}.nnp")

    def _input_shape(self) -> tuple[int, ...]:
        return 3, self._side, self._side

    def __call__(
        self,
        input_var: Variable | None = None,
        use_from: None = None,
        use_up_to: str = "classifier",
        training: bool = False,
        force_global_pooling: bool = False,
        check_global_pooling: bool = True,
        returns_net: bool = False,
        verbose: int = 0,
    ) -> Any:
        """Without `training`, it has no dropout, no batch statistics and no parameter to train."""
        if use_from is not None:
            raise UsageError("use_from must be None")
        images, changes = self.get_input_var(input_var), NnpNetworkPass(verbose)
        changes.remove_and_rewire(self._augmentation)
        changes.set_variable(self._image, images)
        changes.set_batch_normalization_batch_stat_all(training)
        self.use_up_to(use_up_to, changes)
        if self._pools_globally:
            self._pool(changes, force_global_pooling, check_global_pooling)
        if not training:
            changes.fix_parameters()
            changes.on_function_pass_by_type("Dropout")(_bypass)
        net = self.nnp.get_network(self._network, images.shape[0], changes)
        if net.inputs.get(self._image) is not images:
            raise UsageError(f"the file is not Sony's: it has no input {self._image!r}")
        return net if returns_net else net.variables[self._KEY_VARIABLE[use_up_to]]

    def _pool(self, changes: NnpNetworkPass, forces: bool, checks: bool) -> None:
        self.configure_global_average_pooling(changes, forces, checks, self._KEY_VARIABLE["pool"])


def _bypass(function: Any, *_: object) -> None:
    function.outputs[0].rewire_on(function.inputs[0])


def _one_of(choice: Any, *choices: Any) -> Any:
    if choice not in choices:
        raise UsageError(f"expected one of {choices}, found {choice!r}")
    return choice


def _residual(turn: int) -> tuple[str, ...]:
    last = f"RepeatStart_4[{turn}]"
    return "Affine", "AveragePooling", f"Add2_7_{last}", f"ReLU_25_{last}"


class ResNet(_Classifier):
    def __init__(self, num_layers: int = 18) -> None:
        self.num_layers = _one_of(num_layers, 18, 34, 50, 101, 152)
        self._open(f"Resnet-{num_layers}", *_residual(int(num_layers > 18)))


class ResNeXt(_Classifier):
    def __init__(self, num_layers: int = 50) -> None:
        self.num_layers = _one_of(num_layers, 50, 101)
        self._open(f"ResNeXt-{num_layers}", *_residual(1))


class SENet(_Classifier):
    def __init__(self) -> None:
        self._open("SENet-154", *_residual(1))

    def _pool(self, changes: NnpNetworkPass, forces: bool, checks: bool) -> None:
        self.configure_global_average_pooling(changes, forces, checks, "AveragePooling", True)


class VGG(_Classifier):
    _image, _pools_globally = "TrainingInput", False

    def __init__(self, num_layers: int = 11) -> None:
        self.num_layers, last = _one_of(num_layers, 11, 13, 16), 13 if num_layers == 16 else 12
        ends = "Affine_3", "MaxPooling_5", f"Convolution_{last}", f"ReLU_{last}", "Affine_2"
        self._open(f"VGG-{num_layers}", *ends, prefix=f"VGG{num_layers}/")


class AlexNet(_Classifier):
    _side, _image, _pools_globally = 227, "TrainingInput", False

    def __init__(self) -> None:
        ends = "Affine_3", "MaxPooling_3", "Convolution_5", "ReLU_5", "Affine_2"
        self._open("AlexNet", *ends, prefix="TrainNet/")


class NIN(_Classifier):
    _side, _image = 227, "TrainingInput"

    def __init__(self) -> None:
        self._open("NIN", "Reshape", "AveragePooling", "Convolution_3", "ReLU_3", prefix="NIN/")


class SqueezeNet(_Classifier):
    _side, _image = 227, "TrainingInput"

    def __init__(self, version: str = "v1.1") -> None:
        self.version = _one_of(version, "v1.0", "v1.1")
        ends = "Reshape", "AveragePooling", "Convolution_2", "ReLU_2"
        self._open(f"SqueezeNet-{version[1:]}", *ends, prefix="SqueezeNet/" * (version == "v1.1"))


class DenseNet(_Classifier):
    _network = "Train"

    def __init__(self) -> None:
        ends = "Affine", "AveragePooling_4", "BatchNormalization_5", "ReLU_5"
        self._open("DenseNet-161", *ends, prefix="DenseNet/")


class MobileNet(_Classifier):
    def __init__(self) -> None:
        self._open("MobileNet", "Affine", "AveragePooling", "BatchNormalization_19", "ReLU_19")


class MobileNetV2(_Classifier):
    _image, _augmentation = "ImageAugmentationX", ""  # the images take the place of its output

    def __init__(self) -> None:
        self._open("MobileNet-v2", "Reshape", "AveragePooling", "BatchNormalization_2", "ReLU_2")


class ShuffleNet(_Classifier):
    def __init__(self, scaling_factor: int = 10) -> None:
        self.scaling_factor = _one_of(scaling_factor, 5, 10, 20)
        name = "ShuffleNet" if scaling_factor == 10 else f"ShuffleNet-{scaling_factor / 10}x"
        ends = "Affine", "AveragePooling", "Add2_3_RepeatStart_3[2]", "ReLU_8_RepeatStart_3[2]"
        self._open(name, *ends, local=name.replace("0.5", ".05"))  # as nnabla keeps it


class Xception(_Classifier):
    _side, _augmentation = 299, "ImageAugmentation"

    def __init__(self) -> None:
        ends = "Affine", "AveragePooling", "SeparableConv_13/SepConvBN", "ReLU_14"
        self._open("Xception", *ends, prefix="Unit/")


def _fixed(name: str, family: type[_Classifier], choice: object) -> Any:
    return type(name, (family,), {"__init__": functools.partialmethod(family.__init__, choice)})


_VARIANTS: dict[type[_Classifier], dict[str, Any]] = {
    ResNet: {str(n): n for n in (18, 34, 50, 101, 152)},
    ResNeXt: {"50": 50, "101": 101},
    VGG: {"11": 11, "13": 13, "16": 16},
    SqueezeNet: {"V10": "v1.0", "V11": "v1.1"},
    ShuffleNet: {"05": 5, "10": 10, "20": 20},
}
globals().update(
    (family.__name__ + suffix, _fixed(family.__name__ + suffix, family, choice))
    for family, choices in _VARIANTS.items()
    for suffix, choice in choices.items()
)

__getattr__ = missing_names(__name__)
