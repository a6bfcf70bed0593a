"""Checking that an executor has needed only one program for its calls."""


def assert_general(executor):
    """Variants that only measure a size come before the one that gives the results."""
    (variant,) = [x for x in executor._programs._variants if not x.bound.is_pending]
    assert all(stage.is_general for stage in variant.stages)
