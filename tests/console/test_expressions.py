import pytest

from console.writing import functions, shapes
from nnrt import NnrtError
from nnrt.console.expressions import evaluate

NAMES = {"Input": (7, 4), "lambda": (0.5,), "幅": (3,)}


@pytest.mark.parametrize(
    ("text", "whole", "real"),
    [
        ("1,28,28", (1, 28, 28), (1, 28, 28)),
        ("2+3*4, (2+3)*4,", (14, 20), (14, 20)),
        ("10-2-3,8/2/2", (5, 2), (5, 2)),
        ("7/2*2", (6,), (7,)),
        ("(1-8)/2", (-3,), (-3.5,)),
        ("lambda*9*2,lambda*9", (9, 4), (9, 4.5)),
        ("Input,Input[1],Input[2-1]*幅", (7, 4, 12), (7, 4, 12)),
        ("2*-3,--1,1e-1*20,.5,007", (-6, 1, 2, 0, 7), (-6, 1, 2, 0.5, 7)),
    ],
)
def test_values(text, whole, real):
    assert evaluate(text, NAMES.__getitem__, is_whole=True) == whole
    assert evaluate(text, NAMES.__getitem__, is_whole=False) == real


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found nothing"),
        ("1,,2", "found ','"),
        ("2**3", r"found '\*'"),
        ("5%2", "found '%'"),
        ("(1", r"expected '\)'"),
        ("1/(2-2)", "divides by zero"),
        ("Input[2]", r"Input has 2 numbers, so there is no Input\[2\]"),
        ("Input[-1]", r"no Input\[-1\]"),
        ("1e30*1e30", "float32"),
        ("9" * 5000, "float32"),
        ("(" * 5000 + "1" + ")" * 5000, "nest past the limit of 32"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(NnrtError, match=message):
        evaluate(text, NAMES.__getitem__, is_whole=True)


def test_python_is_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NnrtError, match="'open' is no macro, property or argument"):
        shapes("Input; Affine OutShape=open('made','w').write('x')")
    assert not list(tmp_path.iterdir())


def test_names_are_own_properties_first_and_then_arguments():
    found = shapes("""
        Group:Argument Value=5 Type=PInt; Maps:Argument Value=Group*2 Type=PInt
        Size:Argument Value=2,6,6 Type=PIntArray; Input Size=*Size
        A:Convolution OutMaps=Group*3; B:Convolution OutMaps=Maps+Input[0] KernelShape=Input[1],1
        C:Affine OutShape=*Calc~+*Input:*2; SquaredError""")
    assert [found[name] for name in "ABC"] == [(-1, 3, 6, 6), (-1, 13, 5, 6), (-1, 780)]


def test_a_plain_number_in_an_argument_is_not_cut():
    found = functions("T:Argument Value=0.6 Type=PInt; Input; MulScalar Value=T/4")
    assert found["MulScalar"].arguments["val"] == 0.15


def test_names_may_not_go_round_or_nest_without_end():
    with pytest.raises(NnrtError, match="A depends on itself"):
        shapes("A:Argument Value=B; B:Argument Value=A; Input Size=A")
    chain = ";".join(f"A{n}:Argument Value=A{n + 1}+A{n + 1}" for n in range(2000))
    with pytest.raises(NnrtError, match="names nest past the limit"):
        shapes(f"{chain}; Input Size=A0")
