"""From a table to a trained model that takes the table's own rows."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from made_data import both_sides, dense_model, predicted, read_table, train, write_table
from training_runs import assert_same_bits, run

import nnrt
from nnrt.builder import Builder, data, layers
from nnrt.builder import functions as F
from nnrt.data.recipe import Recipe

RANDOM, ROWS = np.random.default_rng(0), 120
AREA, PRESSURE = RANDOM.uniform(30, 200, ROWS).round(1), RANDOM.normal(101325, 300, ROWS).round(2)
CITY = RANDOM.choice(["Kobe", "Oslo", "=Rome"], ROWS)
PRICE = (2000 * AREA + 50 * (PRESSURE - 101325) + 90000 * (CITY == "Oslo") + 300000.5).round(2)
NUMBERS = np.column_stack([AREA, *(x == CITY for x in ("=Rome", "Kobe", "Oslo")), PRESSURE])
HEADINGS = ["x__0:area", "x__1:city==Rome", "x__2:city=Kobe", "x__3:city=Oslo", "x__4:pressure"]
FEW = np.arange(ROWS) * 7 % 5


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def houses(path="houses.csv", **changes):
    columns = {"id": range(ROWS), "area": AREA, "city": CITY, "pressure": PRESSURE, "price": PRICE}
    return write_table(path, **{n: x for n, x in (columns | changes).items() if x is not None})


def made(out="data", target="price", options=None, **changes):
    return nnrt.dataset(houses(**changes), out, target=target, **options or {})


def encoding(folder="data"):
    return Recipe.parsed(Path(folder, "nnrt_recipe.json").read_bytes(), "").table


def assert_prices(found):
    np.testing.assert_allclose(found.ravel(), PRICE, rtol=2e-3)


@pytest.fixture
def trained():
    made()
    return train(dense_model((5,), 1, loss=F.squared_error), epochs=12)[0]


def test_the_csvs_keep_the_units_and_only_training_rows_give_the_statistics():
    report = made(area=["" if row % 10 == 0 else x for row, x in enumerate(AREA)])
    training, validation = both_sides()
    assert list(training[0]) == [*HEADINGS, "y:price", "#id"]
    assert (report.training, report.validation) == (len(training), len(validation))
    assert sorted(int(row["#id"]) for row in training + validation) == list(range(ROWS))
    rows = np.array([int(row["#id"]) for row in training])
    median = np.median(AREA[rows[rows % 10 > 0]])
    expected = np.column_stack([NUMBERS, PRICE])
    expected[::10, 0] = median
    for row in training + validation:
        *numbers, number = map(float, row.values())
        np.testing.assert_allclose(numbers, expected[int(number)], rtol=1e-14)
    (area, _, pressure), (price,) = encoding()[:2]
    for field, values in zip((area, pressure, price), expected[rows].T[[0, 4, 5]], strict=True):
        assert (field.mean, field.std) == pytest.approx((values.mean(), values.std()), rel=1e-12)


def test_every_way_to_run_the_model_takes_raw_values_and_gives_the_targets_units(trained):
    assert_prices(predicted(trained, "houses.csv"))
    assert_prices(predicted(trained, write_table("r.csv", Pressure=PRESSURE, city=CITY, area=AREA)))
    np.savetxt("bare.csv", NUMBERS, delimiter=",")
    assert_prices(predicted(trained, "bare.csv"))
    executor = nnrt.load(trained).executor(ctx="numpy")
    assert_prices(executor.forward({"x": NUMBERS})["y'"])
    assert np.array_equal(executor.prepare(Path("houses.csv").read_bytes()), NUMBERS.astype("f"))
    for name in ("m.onnx", "m.nntxt"):
        nnrt.export(trained, name)
        assert_prices(predicted(name, "houses.csv"))
    for source, answer in (("houses.csv", "price"), ("data/valid.csv", "y:price")):
        nnrt.evaluate(trained, source, "out", ctx="numpy")
        rows = read_table("out/output_result.csv")
        found, expected = ([float(row[name]) for row in rows] for name in ("y'", answer))
        np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_a_model_with_no_optimizer_learns_too():
    made()
    model, _ = train(dense_model((5,), 1), epochs=60, learning_rate=0.05, batch_size=100)
    np.testing.assert_allclose(predicted(model, "houses.csv").ravel(), PRICE, rtol=3e-2)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "way", ["itself", "a new loss", "parameters", "weights.h5", "bare.nnp", "bare.onnx"]
)
def test_training_again_scales_nothing_twice(trained, way):
    options = {"loss": "huber"} if way == "a new loss" else {}
    start = "model.nnp" if way in ("parameters", "weights.h5") else trained
    if "." in way:
        nnrt.export(trained, way, inference_only=True)
    if start == "model.nnp":
        options["parameters"] = [way if "." in way else trained]
    start = way if way.startswith("bare") else start
    again, lines = train(start, "again", epochs=1, learning_rate=1e-5, **options)
    assert_prices(predicted(again, "houses.csv"))
    before, after = (nnrt.load(path).parameters for path in (trained, again))
    constants = [name for name in after if name.startswith("Standardization/")]
    assert "not standardized" not in lines
    assert constants and all(np.array_equal(before[n], after[n]) for n in constants)


def test_a_run_resumes_to_the_same_bits(trained):
    train(out="parts", epochs=5)
    assert_same_bits(train(out="parts", epochs=12, resume=True)[0], trained)


def test_the_weights_are_refused_without_their_layers(trained):
    nnrt.export(trained, "weights.h5")
    with pytest.raises(nnrt.NnrtError, match="layers that standardize the data"):
        nnrt.load("model.nnp", "weights.h5")


def test_a_dataset_with_other_columns_is_refused_until_it_is_made_for_the_model(trained):
    cities = np.where(CITY == "Kobe", "Paris", CITY)
    made("other", city=cities)
    with pytest.raises(nnrt.NnrtError, match=r"'x__2:city=Kobe' where this has 'x__2:city=Oslo'"):
        nnrt.evaluate(trained, "other/valid.csv", "out", ctx="numpy")
    with pytest.raises(nnrt.NnrtError, match="--model MODEL"):
        train(trained, "again", "other")
    with pytest.warns(nnrt.NnrtWarning, match="'Paris'"):
        nnrt.dataset("houses.csv", "other", model=trained)
    assert encoding("other") == encoding()


def test_a_raw_table_that_lacks_a_column_names_it(trained):
    houses(area=None)
    for task in (lambda x: nnrt.infer(trained, x), lambda x: nnrt.evaluate(trained, x, "out")):
        with pytest.raises(nnrt.NnrtError, match="expected a header with 'area', found 'id'"):
            task("houses.csv")


def test_a_raw_row_with_no_target_is_predicted_but_not_validated_on(trained):
    houses(price=[PRICE[0], "", *PRICE[2:]])
    nnrt.evaluate(trained, "houses.csv", "out", ctx="numpy")
    assert_prices(np.array([float(x["y'"]) for x in read_table("out/output_result.csv")]))
    with pytest.raises(nnrt.NnrtError, match="line 3: a target is missing"):
        train(trained, "again", valid="houses.csv")


def test_classes_are_learnt_and_scored_from_raw_rows():
    sizes = np.where(AREA > 110, "large", "small")
    report = made(target="size", size=sizes, price=None)
    assert [x.name for x in report.classes] == ["large", "small"]
    folders = {"Training": "data/train.csv", "Validation": "data/valid.csv"}
    dense_model((5,), 1, F.sigmoid, F.binary_cross_entropy)
    model, _ = train(datasets=folders, epochs=30)
    (score,) = nnrt.evaluate(model, "houses.csv", "out", ctx="numpy").outputs
    assert score.total == ROWS and score.accuracy > 0.95


def test_a_network_that_needs_raw_values_keeps_them():
    made()
    model, lines = train(dense_model((5,), 1, F.relu, F.squared_error), epochs=0)
    assert "The target is not standardized" in lines
    assert not any("/y" in name for name in nnrt.load(model).parameters)
    builder = Builder()
    builder.executor({"y": layers.dense(data("x", (-1, 5)) - np.float32([[1, 2, 3, 4, 5]]), 1)})
    builder.save("own.nnp")
    assert "The input is not standardized" in train("own.nnp", "own", epochs=0)[1]


def test_frozen_weights_get_no_new_scaling():
    made()
    with pytest.raises(nnrt.NnrtError, match="standardize=False"):
        train(dense_model((5,), 1), freeze="*/b")
    made(options={"standardize": False})
    assert "tandardiz" not in train(freeze="*/b", epochs=0)[1]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"Person {n}" for n in range(ROWS)], "identifier"),
        (RANDOM.permutation(ROWS) + 1, "counts the rows"),
        ([f"{n % 28 + 1}/3/2024 8:00 PM" for n in range(ROWS)], "dates or times"),
        ([f"2024年3月{n % 28 + 1}日" for n in range(ROWS)], "dates or times"),
        (["same"] * ROWS, "always the same"),
    ],
)
def test_a_column_that_shows_itself_to_be_no_measurement_is_left_out(cells, reason):
    report = made(more=cells)
    assert report.shape == (5,) and any("'more'" in x and reason in x for x in report.notes)


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("price", FEW, "5 whole numbers from 0 to 4; give --number price .* --category price"),
        ("price", np.arange(ROWS) % 26, "26 whole numbers"),
        ("userId", FEW, "may be an identifier.* --group userId"),
        ("year", range(1900, 1900 + ROWS), "counts up or down"),
        ("date", 20240101 + FEW, "may say when"),
        ("zip", [f"0{n}10" for n in FEW], "leading zeros"),
        ("cabin", [f"C{n // 2}" for n in range(ROWS)], "60 different texts"),
        ("area", [*AREA[1:], "1O0"], "line 121: column 'area': expected a finite number"),
        ("area", [*AREA[1:], "inf"], "found 'inf'"),
        ("area", [f"{n} m²" for n in FEW], "found '0 m²'"),
        ("area", ["1,234"] * ROWS, "--decimal point"),
    ],
)
def test_what_the_data_leave_open_is_refused_with_the_flag(name, cells, message):
    houses(**{name: cells})
    assert re.search(message, run("dataset houses.csv -o data --target price", 1).stderr)
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        (PRICE.round(), {}, []),
        (FEW % 2 * 2 - 1, {}, ["-1", "1"]),
        (FEW, {"numbers": "price"}, []),
        (FEW * 4.0, {"categories": ["PRICE"]}, ["0", "4", "8", "12", "16"]),
        (np.where(FEW, "+", "-"), {}, ["+", "-"]),
    ],
)
def test_the_kind_of_a_target(cells, options, classes):
    assert [x.name for x in made(price=cells, options=options).classes] == classes


def test_rows_with_no_target_are_left_out_and_several_amounts_make_a_vector():
    report = made(target=["price", "area"], price=["NA", *PRICE[1:]])
    assert report.training + report.validation == ROWS - 1
    assert list(both_sides()[0][0])[-3:] == ["y__0:price", "y__1:area", "#id"]


def test_copies_of_a_row_and_rows_of_a_group_stay_on_one_side():
    twice = {"area": np.tile(AREA[:80], 2)[:ROWS], "city": None, "pressure": None}
    for changes, options, key in (
        (twice, {}, "x:area"),
        ({"ward": FEW}, {"group": "ward"}, "#ward"),
    ):
        made(options=options, **changes)
        training, validation = ({row[key] for row in side} for side in both_sides())
        assert validation and training.isdisjoint(validation)


def test_accents_and_digits_may_be_typed_in_either_way():
    cities = ["K\u00f6ln", "Ko\u0308ln", "Oslo"] * (ROWS // 3)
    made(city=cities, area=["\uff15\uff0e\uff12"] * ROWS)
    area, city, _ = encoding().inputs
    assert (area.fill, area.std, city.categories) == (5.2, 1, ("K\u00f6ln", "Oslo"))


def test_a_spreadsheets_file_gives_the_same_dataset_and_its_text_stays_text():
    made(note=[f"=SUM({n})" for n in range(ROWS)])
    text = Path("houses.csv").read_text().replace(",", ";").replace(".", ",")
    Path("saved.csv").write_text(f"Häuser;;;;;\n\n{text};;;;;\n", encoding="utf-16")
    nnrt.dataset("saved.csv", "other", target="Price")
    assert both_sides("other") == both_sides()
    assert all(row["#note"].startswith("'=") for row in both_sides()[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,prise\n1,2\n", "Did you mean 'prise'"),
        ("a,price\n", "expected rows below the header"),
        ("a,a,price\n1,2,3\n", "several columns are called 'a'"),
        ("a,price\n1,2\n3\n", "line 3: expected 2 cells, found 1"),
        ("1,2\na,price\n3,4\n", "line 1 looks like a row of data"),
        ("a,price\n1,2\na,price\n", "line 3 repeats the header"),
        ("id,price\n1,2.5\n2,3.5\n", "no column is left"),
        ("a,b,price\nx,1,2\nTotal,1,2\n", "line 3 is called 'Total'"),
        ("", "expected a header"),
    ],
)
def test_a_malformed_table_is_refused(text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(nnrt.NnrtError, match=message):
        nnrt.dataset("bad.csv", "data", target="price")


def test_options_that_make_no_sense_are_refused():
    houses("data/train.csv")
    for flags, status, message in (
        ("-o out", 2, "give --target"),
        ("-o out --target price --size 8", 2, "--size does not apply to a table"),
        ("-o out --target price --ignore price", 2, "two roles"),
        (f"-o out --target price --model {dense_model((4,), 1)}", 1, "takes shape (4,)"),
        ("-o data --target price --overwrite", 1, "is an input of this command"),
    ):
        assert message in run(f"dataset data/train.csv {flags}", status).stderr


@pytest.mark.parametrize("table", [[], {"inputs": []}, {"inputs": [{"name": "a", "std": 0}]}])
def test_a_damaged_recipe_is_refused_and_one_of_version_2_is_read(table):
    with pytest.raises(nnrt.NnrtError, match="is damaged"):
        Recipe.parsed(json.dumps({"format_version": 3, "table": table}).encode(), "it")
    assert Recipe.parsed(b'{"format_version": 2, "mean": 128}', "it") == Recipe(mean=128)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("${:.2f}".format, {}),
        ("¥ {:,.2f}".format, {"decimal": "point"}),
        ("{:.2f}円".format, {}),
        ("{:.2f}\N{NO-BREAK SPACE}€".format, {}),
    ],
)
def test_money_and_percentages_are_the_numbers_that_a_spreadsheet_holds(form, options):
    made(area=(AREA / 100).round(3))
    made("shown", options=options, area=[f"{x}%" for x in AREA], price=list(map(form, PRICE)))
    assert both_sides("shown") == both_sides()


def test_money_keeps_its_sign():
    made(area=-AREA)
    made("shown", area=[f"-${x}" if row % 2 else f"$-{x}" for row, x in enumerate(AREA)])
    assert both_sides("shown") == both_sides()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["€5", *(f"${x}" for x in PRICE[1:])], "mixes '\\$', '€', so convert it to one currency$"),
        (["5%", *PRICE[1:]], "found '5%'; take '%' out"),
        ([f"{x:,.2f} €" for x in PRICE], "thousands separators, .*comma'`$"),
        ([f"{x} kg" for x in PRICE], "take 'kg' out"),
    ],
)
def test_amounts_in_doubtful_units_are_refused_with_the_cure(cells, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        made(price=cells)


@pytest.mark.parametrize("row", [f",,,,{PRICE.sum():.0f}", f",{AREA.sum():.0f},Summe,,1"])
def test_a_row_of_sums_is_refused_whatever_it_is_called(row):
    with Path(houses()).open("a") as file:
        print(row, file=file)
    with pytest.raises(nnrt.NnrtError, match="line 122 has the sum of the rows above it"):
        nnrt.dataset("houses.csv", "data", target="price")


def test_a_row_with_no_input_is_left_out():
    made()
    with Path(houses()).open("a") as file:
        print(",,,,250000000", file=file)
    assert "Left out 1 row with no input" in nnrt.dataset("houses.csv", "b", target="price").notes
    assert both_sides("b") == both_sides() and encoding("b") == encoding()


def test_classes_of_one_row_each_get_a_warning():
    with pytest.warns(nnrt.NnrtWarning, match="there is no valid.csv"):
        made(options={"categories": ["price"]})


def test_exports_tell_the_order_of_the_columns(trained):
    for name in ("m.c", "m.onnx"):
        notes = nnrt.export(trained, name, verify=False).notes
        assert any("order: 'area', 'city==Rome', 'city=Kobe'" in note for note in notes)
    names = re.findall(r'^  "(.*)", .$', Path("m.h").read_text(), re.MULTILINE)
    assert names == [*(heading[5:] for heading in HEADINGS), "price"]
