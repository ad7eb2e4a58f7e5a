"""Inputs and expected numbers recorded from the reference implementations."""

import json

import pytest
import torch

from support.paths import GOLDEN


def semicls_cases(kind, statuses=("match",)):
    cases = json.loads((GOLDEN / "semicls.json").read_text())["cases"]
    chosen = [case for case in cases if case["kind"] == kind and case["status"] in statuses]
    assert chosen
    return [pytest.param(case, id=case["name"]) for case in chosen]


def assert_matches(actual, expected, atol=1e-5):
    actual = torch.as_tensor(actual).detach().double()
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float64), rtol=1e-4, atol=atol)


def identity_case(name):
    return json.loads((GOLDEN / "identity.json").read_text())["cases"][name]
