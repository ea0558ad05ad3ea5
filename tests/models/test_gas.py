import numpy as np
import pytest

from gridwarden.events.errors import InputError
from gridwarden.models.gas import GAS_FEATURES, gas_features


def named(ppm):
    return dict(zip(GAS_FEATURES, gas_features([ppm])[0], strict=True))


def test_each_name_holds_its_own_quantity():
    sample = named([100, 10, 50, 30, 10])
    assert sample["log_h2"] == 2
    assert sample["log_h2_over_ch4"] == 1
    assert sample["log_hydrocarbons"] == 2
    assert sample["h2_share_of_total"] == 0.5
    assert sample["c2h4_share_of_duval"] == 0.6
    assert sample["c2h4_share_beside_c2h2"] == 0.75
    assert [sample[name] for name in sample if name.startswith("band")] == [1, 1, 1]


def test_undetected_gases_give_finite_features():
    assert np.isfinite(gas_features([[0] * 5])).all()


@pytest.mark.parametrize("value", [None, np.nan, -1, np.inf])
def test_an_unusable_gas_spoils_only_the_features_that_need_it(value):
    sample = named([value, 10, 50, 30, 10])
    unknown = {name for name, feature in sample.items() if np.isnan(feature)}
    assert unknown == {name for name in sample if "h2" in name.split("_") or "total" in name}


def test_rows_must_hold_five_gases():
    with pytest.raises(InputError, match="h2, ch4"):
        gas_features([[1, 2, 3]])
