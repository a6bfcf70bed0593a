"""Datasets of pictures with masks or boxes, and augmentation, which must keep those in place."""

from pathlib import Path

import numpy as np
import pytest
from made_data import both_sides, dense_model, train, write_table
from numpy.testing import assert_allclose
from PIL import Image
from training_runs import assert_same_bits, run

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F
from nnrt.data.augmentation import Augmenter, Picture
from nnrt.data.dataset import open_dataset
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget
from nnrt.training.stepper import Stepper

WIDTH, HEIGHT, COUNT = 48, 32, 10
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)


def corners(n):
    """Of picture n's one object, whose class is 1 or 2: left, top, right and bottom."""
    return 10 + n, 4 + n, 24 + n, 16 + n


def classes_of(n):
    left, top, right, bottom = corners(n)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[top:bottom, left:right] = 1 + n % 2
    return mask


@pytest.fixture(autouse=True)
def _pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "answers"):
        Path(folder).mkdir()
    for n in range(COUNT):
        Image.fromarray(COLOURS[classes_of(n)]).save(f"photos/{n}.png")


def write_masks(convert=Image.fromarray, name="answers/{}.png"):
    for n in range(COUNT):
        convert(classes_of(n)).save(name.format(n))


def with_palette(mask):
    (image := Image.fromarray(mask)).putpalette([*COLOURS.ravel(), *[9, 9, 200] * 253])
    return image


def yolo(n):
    left, top, right, bottom = np.divide(corners(n), [WIDTH, HEIGHT] * 2)
    return f"{n % 2} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\r\n"


def voc(n, size=(WIDTH, HEIGHT)):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
    return (
        '<?xml version="1.0" encoding="Shift_JIS"?><annotation>'
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size><object>"
        f"<part><name>hand</name><bndbox>{box(1, 1, 2, 2)}</bndbox></part>"
        f"<name>{['cat', 'dog'][n % 2]}</name><bndbox>{box(*corners(n))}</bndbox></object>"
        "</annotation>"
    )


def write_boxes(form=yolo):
    for n in range(COUNT):
        Path(f"answers/{n}.{'txt' if form is yolo else 'xml'}").write_text(form(n))
    Path("data.yaml").write_text("names:\n  0: cat\n  1: dog\n")


def samples():
    """Each picture's number, its pixels and its answer."""
    for picture, answer in (row.values() for side in both_sides() for row in side):
        path = Path("data", answer)
        is_table = path.suffix == ".csv"
        values = np.loadtxt(path, delimiter=",", ndmin=2) if is_table else Image.open(path)
        yield int(Path(picture).stem), np.array(Image.open(f"data/{picture}")), np.array(values)


def box_round(is_object):
    (height, width), (rows, columns) = is_object.shape, np.nonzero(is_object)
    low, high = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()]) + 1
    return np.concatenate([(low + high) / 2, high - low]) / np.tile([width, height], 2)


@pytest.mark.parametrize(
    ("convert", "name", "numbers"),
    [
        (Image.fromarray, "answers/{}.png", [0, 1, 2]),
        (with_palette, "answers/{}_mask.PNG", [0, 1, 2]),
        (lambda x: Image.fromarray(x).convert("RGB"), "photos/{}_mask.bmp", [0, 1, 2]),
        (lambda x: Image.fromarray(x * 120), "answers/{}.png", [0, 1, 2]),
        (lambda x: Image.fromarray(x > 0), "answers/{}.png", [0, 1, 1]),
        (lambda x: Image.fromarray(COLOURS[x]), "answers/{}.png", [0, 2, 1]),
        (lambda x: Image.fromarray(COLOURS[x]).quantize(2), "answers/{}.png", [0, 2, 1]),
    ],
)
def test_every_form_of_mask_becomes_class_numbers(convert, name, numbers):
    write_masks(convert, name)
    report = nnrt.dataset("photos", "data", masks=Path(name).parent)
    assert report.training + report.validation == COUNT and len(report.classes) == max(numbers) + 1
    for n, _, mask in samples():
        assert np.array_equal(mask, np.take(numbers, classes_of(n)))


@pytest.mark.parametrize("resize", [None, "crop", "pad"])
def test_masks_and_boxes_are_resized_with_their_pictures(resize):
    write_masks()
    write_boxes()
    nnrt.dataset("photos", "data", masks="answers", size=(64, 64), resize=resize)
    for n, pixels, mask in samples():
        assert set(np.unique(mask)) == {0, 1 + n % 2}
        assert_allclose(box_round(mask), box_round(pixels.max(2) > 127), atol=1 / 64)
    nnrt.dataset("photos", "data", boxes="answers", size=(64, 64), resize=resize)
    for n, pixels, (box,) in samples():
        assert_allclose(box, [n % 2, *box_round(pixels.max(2) > 127)], atol=1 / 64)


def segmenter(outputs=3):
    builder = Builder()
    builder.executor({"y'": layers.convolution(data("x", (-1, 3, 16, 24)), outputs, 1)})
    builder.save("model.nnp")


@pytest.mark.sampled
@pytest.mark.parametrize("has_void", [False, True])
@pytest.mark.parametrize("augment", [False, True])
def test_a_dataset_of_masks_trains_and_the_border_of_voc_does_not_count(has_void, augment):
    write_masks(lambda x: with_palette(np.where(has_void & (np.arange(WIDTH) < 4), 255, x)))
    with_palette(classes_of(0)).save("answers/0.png")
    segmenter()
    nnrt.dataset("photos", "data", masks="answers", model="model.nnp", labels="ground,cat,dog")
    assert all((mask[:, :2] == -(has_void and n > 0)).all() for n, _, mask in samples())
    model, lines = train(epochs=25, learning_rate=0.3, augment=augment)
    assert "cross-entropy" in lines and "'ground', 'cat', 'dog'" in lines
    scores = nnrt.infer(model, "photos/2.png", "photos/4.png", ctx="numpy").outputs["y'"]
    assert (scores.argmax(1) == [classes_of(n)[1::2, 1::2] for n in (2, 4)]).mean() > 0.99


def test_one_map_of_scores_learns_a_mask_of_two_classes():
    write_masks(lambda x: Image.fromarray(x > 0))
    segmenter(outputs=1)
    nnrt.dataset("photos", "data", masks="answers", model="model.nnp")
    model, _ = train(epochs=25, learning_rate=0.3)
    (scores,) = nnrt.infer(model, "photos/2.png", ctx="numpy").outputs["y'"]
    assert ((scores > 0) == (classes_of(2)[1::2, 1::2] > 0)).mean() > 0.99


@pytest.mark.parametrize(
    ("convert", "name", "message"),
    [
        (Image.fromarray, "{}.jpg", "JPEG blurs"),
        (lambda x: Image.fromarray(x.T), "{}.png", "for a picture of 32x48"),
        (lambda x: Image.linear_gradient("L").resize((144, 96)), "{}.png", "edges are blurred"),
        (lambda x: Image.fromarray(np.where(x == 2, 255, x)), "{}.png", "in one way"),
        (Image.fromarray, "other{}.png", "expected a mask with the name of each picture"),
    ],
)
def test_masks_that_cannot_be_trusted_are_refused(convert, name, message):
    write_masks(convert, f"answers/{name}")
    with pytest.raises(nnrt.NnrtError, match=message):
        nnrt.dataset("photos", "data", masks="answers")
    assert not Path("data").exists()


@pytest.mark.parametrize("form", [yolo, voc])
def test_both_forms_of_boxes_give_the_same_padded_tables(form):
    write_boxes(form)
    Path("answers/3.txt" if form is yolo else "answers/3.xml").unlink()
    if form is yolo:
        Path("answers/4.txt").write_text(yolo(4) + yolo(1))
    with pytest.warns(nnrt.NnrtWarning, match="1 of its files have no .* '3.png'"):
        nnrt.dataset("photos", "data", boxes="answers")
    assert list(both_sides()[0][0]) == ["x:image", "y:boxes;cat;dog"]
    for n, _, table in samples():
        assert_allclose(table[0], [n % 2, *box_round(classes_of(n))], atol=1e-6)
        assert table[1:, 0].tolist() == [1 if n == 4 else -1] * (form is yolo)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.txt", "0 17 10 14 12", "line 1: expected a box inside the picture"),
        ("0.txt", "\n0 .1 .1 .2 .1 .2 .2", "line 2: expected five numbers"),
        ("0.txt", "0 nan .5 .1 .1", "expected a box inside"),
        ("0.txt", "2 .5 .5 .1 .1", "the class 2, but the 2 classes are 'cat', 'dog'"),
        ("0.txt", "1e12 .5 .5 .1 .1", "expected a class from 0"),
        ("0.xml", voc(0, (HEIGHT, WIDTH)), "for a picture of 32x48"),
        ("0.xml", voc(0)[:-5], "expected an annotation in Pascal VOC's XML"),
        ("0.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "no DOCTYPE"),
    ],
)
def test_a_bad_file_of_boxes_is_named(name, text, message):
    write_boxes()
    Path("answers/0.txt").unlink()
    Path("answers", name).write_text(text)
    with pytest.raises(nnrt.NnrtError, match=f"{name}: .*{message}"):
        nnrt.dataset("photos", "data", boxes="answers")


def test_pictures_of_one_name_get_the_boxes_of_their_own_folder():
    for n, folder in enumerate(("train", "val")):
        for top in ("images", "labels"):
            Path("set", top, folder).mkdir(parents=True)
        Path(f"photos/{n}.png").rename(f"set/images/{folder}/0.png")
        Path(f"set/labels/{folder}/0.txt").write_text(yolo(n))
    nnrt.dataset("set/images", "data", boxes="set/labels")
    for n, stem in enumerate(("0", "0_2")):
        assert np.loadtxt(f"data/boxes/{stem}.csv", delimiter=",")[0] == n


def test_boxes_are_padded_for_the_network_and_renumbered_by_name():
    write_boxes()
    nnrt.dataset("photos", "data", boxes="answers", valid_share=0)
    dataset = open_dataset(Path("data/train.csv"), ["y"], Reading(shapes={"y": (3, 5)}), Budget())
    before = dataset.batch(np.arange(COUNT), {"y": (3, 5)})["y"]
    dataset.renumber("y", ["dog", "cat"], "")
    after = dataset.batch(np.arange(COUNT), {"y": (3, 5)})["y"]
    assert (after[:, 1:, 0] == -1).all() and np.array_equal(after[:, 0, 0], 1 - before[:, 0, 0])
    assert np.array_equal(after[..., 1:], before[..., 1:])


def detector(shape=(3, HEIGHT, WIDTH)):
    builder, target = Builder(4), data("y", (-1, 2, 5))
    found = layers.dense(data("x", (-1, *shape)), 10).reshape(-1, 2, 5)
    builder.dataset("Training", "data/train.csv", shuffle=True)
    builder.dataset("Validation", "data/valid.csv")
    builder.training(epochs=4, steps_per_epoch=3)
    builder.optimizer(F.squared_error(found, target), Solver("Adam"), dataset="Training")
    builder.monitor("valid_error", F.squared_error(found, target), dataset="Validation")
    builder.executor({"y'": found})
    builder.save("model.nnp")


def test_boxes_are_refused_if_the_reader_would_move_their_pictures():
    write_boxes()
    nnrt.dataset("photos", "data", boxes="answers", resize="pad")
    detector((3, 16, 16))
    with pytest.raises(nnrt.NnrtError, match="away from its boxes"):
        train()


@pytest.fixture
def fed(monkeypatch):
    """The batches that the optimizers get."""
    batches, step = [], Stepper.run_checked

    def watched(self, optimizer, batch, epoch):
        batches.append(batch)
        return step(self, optimizer, batch, epoch)

    monkeypatch.setattr(Stepper, "run_checked", watched)
    return batches


def test_a_loss_that_is_written_out_gets_a_mask_of_0_and_1(fed):
    write_masks(lambda x: Image.fromarray(x > 0))
    nnrt.dataset("photos", "data", masks="answers")
    builder, mask = Builder(4), data("y", (-1, 1, HEIGHT, WIDTH))
    found = F.sigmoid(layers.convolution(data("x", (-1, 3, HEIGHT, WIDTH)), 1, 1))
    builder.optimizer(1 - 2 * found * mask / (found + mask), Solver("Adam"))
    builder.executor({"y'": found})
    train(builder.model(), epochs=1)
    assert np.unique(fed[0]["y"]).tolist() == [0, 1]


def test_boxes_follow_augmented_pictures(fed):
    write_boxes()
    nnrt.dataset("photos", "data", boxes="answers")
    detector()
    assert "Classes: 'cat', 'dog'\n" in train(augment=True, flip="both")[1] + "\n"
    pictures, tables = (np.concatenate([batch[name] for batch in fed]) for name in "xy")
    assert len(np.unique(tables[:, 0, 1])) == len(tables) and (tables[:, 1, 0] == -1).all()
    for picture, (box, _) in zip(pictures, tables, strict=True):
        plane = picture[int(box[0])]
        assert_allclose(box[1:], box_round(plane > plane.max() / 2), atol=1 / HEIGHT)


@pytest.mark.parametrize("channel_last", [False, True])
def test_masks_follow_augmented_pictures_and_draws_depend_only_on_the_position(channel_last):
    masks = np.array([classes_of(n) for n in range(COUNT)])
    x = COLOURS[masks].astype(np.float32)
    x = x if channel_last else x.transpose(0, 3, 1, 2)
    forms = {"x": Picture(x.shape[1:], channel_last, True)}
    forms["y"] = Picture((1, HEIGHT, WIDTH), False, False)
    augmenter = Augmenter(3, forms, (), True, True, "horizontal", True)
    batch = {"x": x.reshape(COUNT, -1), "y": masks.astype(np.float32)}
    changed = augmenter.apply(batch, 100)
    assert np.array_equal(batch["y"], masks) and set(np.unique(changed["y"])) == {0, 1, 2}
    is_object = changed["x"].reshape(x.shape).max(3 if channel_last else 1) > 110
    assert (is_object != (changed["y"] > 0)).mean() < 0.005 < (is_object != (masks > 0)).mean() / 20
    later = augmenter.apply({name: rows[3:] for name, rows in batch.items()}, 103)
    assert all(np.array_equal(later[name], changed[name][3:]) for name in batch)


def test_augmentation_is_seeded_resumes_and_spares_validation():
    write_boxes()
    nnrt.dataset("photos", "data", boxes="answers")
    detector()

    def trained(out, **options):
        return nnrt.train("model.nnp", out, ctx="numpy", **options)

    whole = trained("whole", augment=True, flip="vertical")
    trained("parts", augment=True, flip="vertical", epochs=1)
    assert_same_bits(trained("parts", resume=True).latest, whole.latest)
    plain, changed = (trained(f"{x}", augment=x, learning_rate=0).epochs[0].values for x in (0, 1))
    assert plain["valid_error"] == changed["valid_error"] and plain["cost"] != changed["cost"]


def test_targets_that_may_be_positions_get_only_other_light(fed):
    write_table("data.csv", x=[f"photos/{n}.png" for n in range(COUNT)], y=np.arange(COUNT) / 2)
    dense_model((3, HEIGHT, WIDTH), 1)
    assert (
        "are changed in brightness"
        in run("train model.nnp --data data.csv --augment --ctx numpy --epochs 1").stderr
    )
    for picture, (target,) in zip(fed[0]["x"], fed[0]["y"], strict=True):
        assert np.array_equal(picture.max(0) > 0.5, classes_of(int(2 * target)) > 0)
    line = "train model.nnp --data data.csv -o other --ctx numpy"
    assert "'y' may hold positions" in run(f"{line} --flip both", 1).stderr
    write_table("data.csv", x=range(COUNT), y=range(COUNT))
    dense_model((1,), 1)
    assert "apply to pictures" in run(f"{line} --augment", 1).stderr
