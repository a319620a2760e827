"""`report.arrived` in a report's files."""

import pytest
from pydantic import ValidationError

from llp_core.errors import InputError
from tests.pipelines.joining import HITS, joined, report_text
from tests.pipelines.running import bag_frame, config_for, prepared_from, saved


def test_a_number_divides_the_counts_and_their_noise(tmp_path):
    found = joined(tmp_path, report_text(), arrived=0.5, noise={"gaussian": 2})
    assert found.ranges == {area: (2 * hits, 2 * hits) for area, hits in HITS.items()}
    assert (set(found.totals.noise), set(found.totals.arrived), found.warnings) == ({16}, {0.5}, "")


def test_a_column_may_hold_percent_signs_and_lines_add_up_to_their_true_sum(tmp_path):
    text = "area,day,hits,in\nA,1,8,80%\nA,2,10,50%\nB,1,0,80%\nB,2,0,50%\n"
    found = joined(tmp_path, text, {"A": 50, "B": 50}, size=None, arrived="in", sum_over=["day"])
    assert found.ranges == {"A": pytest.approx((30, 30)), "B": (0, 0)}
    assert found.totals.arrived.tolist() == pytest.approx([0.6, 0.65])


@pytest.mark.parametrize("cell", ["60", "0", "", "soon"])
def test_a_cell_that_is_no_part_is_named(tmp_path, cell):
    with pytest.raises(InputError, match="line 3, column 'in'"):
        joined(
            tmp_path,
            f"area,hits,in\nA,8,0.8\nB,3,{cell}\nC,4,1\n",
            dict.fromkeys("ABC", 50),
            size=None,
            arrived="in",
        )


def test_a_list_is_for_retrain_and_names_are_those_of_parts(tmp_path):
    with pytest.raises(InputError, match="is for `retrain`"):
        joined(tmp_path, report_text(), arrived=[0.5, 0.8])
    with pytest.raises(ValidationError, match="those of parts"):
        joined(tmp_path, report_text(), arrived={"monday": 0.5})


def test_a_group_with_no_line_has_arrived_as_far_as_its_week(tmp_path, shop):
    lines = shop.groupby(["store", "week"]).bought.sum().reset_index().query("bought >= 4")
    path = saved(lines.assign(part=lines.week.map({5: 0.8, 6: 0.5}).fillna(1)), tmp_path / "report.csv")
    report = {"path": str(path), "count": "bought", "hidden_below": 4, "arrived": "part"}
    bags = [{"keys": ["store", "week"], "report": report}]
    config = config_for(saved(shop, tmp_path / "rows.csv"), bags=bags, label=None)
    found = bag_frame(prepared_from(config, tmp_path / "run"))
    assert (found.low < found.high).sum() > 20
    assert found.arrived.tolist() == [{"5": 0.8, "6": 0.5}.get(key[1], 1) for key in found.key]
